// The options that every verb with a model takes.
#include "command.h"

namespace opscope::command {

void Setup::declare(CommandLine& line) {
  declare_model(line);
  declare_running(line);
  declare_loading(line);
}

void Setup::declare_model(CommandLine& line) {
  line.text("MODEL", "", "Graph JSON, ONNX, or a TVM graph, library or package", model, true);
}

void Setup::declare_loading(CommandLine& line) {
  line.group("Loading");
  line.text("--params", "FILE", "Weights that complete or replace the model's",
            [this](const std::string& path) { load.params = path; });
  line.text("--lib", "FILE", "A TVM graph's compiled library; loading it runs its code",
            [this](const std::string& path) { load.lib = path; });
  line.flag("--allow-native", "Permit MODEL to be such a library, or to hold one",
            load.allow_native);
  declare_log_level(line);
}

void Setup::declare_running(CommandLine& line) {
  line.group("Inputs (those not given are generated)");
  line.list("-i,--input", "[NAME=]FILE", "A .npy, .npz, .safetensors, .params or .pb file", inputs);
  line.list("--shape", "NAME=1x3x8x8", "The shape of an input to generate", shapes);
  line.list("--dim", "NAME=N", "The size of a symbolic dimension", dims);
  line.number("--seed", "For generated inputs (0)", seed);
  line.text("--save-inputs", "FILE", "Save the inputs used", save_inputs);

  line.group("Execution");
  line.text("--device", "cpu|cuda[:N]", "Where to run (cpu)", executor.device);
  line.enumeration("--precision", {"fp32", "tf32", "fp16", "bf16"}, "Of a GPU's products (fp32)",
                   executor.precision);
  line.choice(
      "--emulate", {"fp16", "bf16"}, "On the CPU, round to this after every node",
      [this](int index) { executor.emulate = index == 0 ? Precision::kFp16 : Precision::kBf16; });
  line.text("--checkpoint-root", "DIR", "Where the graph's checkpoint ops may write and read",
            [this](const std::string& path) { executor.checkpoint_root = path; });
  line.number("--threads", "By default, one for each core", executor.threads, 0);
  line.enumeration("--kernels", {"fast", "reference"}, "reference is slow and plain",
                   executor.kernels);
  line.text("--tuning", "FILE", "Kernel choices from `opscope tune`",
            [this](const std::string& path) { executor.tuning = path; });
  line.flag("--no-fuse", "Give every node its own step", executor.fuse, false);
  line.list("--disable-fusion", "NAME", "Switch off one fusion; may repeat",
            executor.disabled_fusions);
}

Setup Setup::with(const std::string& verb, const std::string& text) const {
  Setup other = *this;
  other.save_inputs.clear();
  CommandLine line(verb, text);
  other.declare_running(line);
  other.declare_loading(line);
  line.parse();
  return other;
}

void declare_log_level(CommandLine& line) {
  line.text("--log-level", "LEVEL", "debug, info, warn (the default), error or off", set_log_level);
}

void declare_node(CommandLine& line, const char* name, const std::string& help,
                  std::optional<NameOrIndex>& node) {
  line.text(name, "NODE", help, [&node](const std::string& given) { node = given; });
}

}  // namespace opscope::command
