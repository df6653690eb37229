// The options that every verb with a model takes.
#include <algorithm>

#include "debug/profiling/machine.h"
#include "executor/tvm_loading.h"
#include "formats/dumps/checkpoint_series.h"
#include "formats/model_folder.h"
#include "formats/tensor_formats.h"
#include "reports/step_text.h"
#include "runtime/file_guard.h"
#include "runtime/limits.h"
#include "terminal.h"

namespace opscope::command {
namespace {

constexpr const char* kLoadingGroup = "Loading";
constexpr const char* kInputsGroup = "Inputs (those not given are generated)";
constexpr const char* kExecutionGroup = "Execution";
constexpr const char* kRuntimeGroup = "On another runtime";

}  // namespace

void Setup::declare(CommandLine& line) {
  declare_model(line);
  declare_running(line);
  declare_loading(line);
}

void Setup::declare_model(CommandLine& line) {
  line.text("MODEL", "",
            "Graph JSON, ONNX or its folder, .tflite, or a TVM graph, library or package", model,
            true);
}

void Setup::declare_loading(CommandLine& line) {
  line.group(kLoadingGroup);
  line.text("--params", "FILE", "Weights that complete or replace the model's",
            [this](const std::string& path) { load.params = path; });
  line.text("--lib", "FILE", "A TVM graph's compiled library; loading it runs its code",
            [this](const std::string& path) { load.lib = path; });
  line.flag("--allow-native", "Permit MODEL to be such a library, or to hold one",
            load.allow_native);
  line.each("--limit", "NAME=N", "Such as nodes=2e6 or tensor_bytes=128GiB; may repeat",
            [](const std::string& setting) {
              within("--limit " + setting, [&] {
                const std::size_t equals = setting.find('=');
                if (equals == std::string::npos) throw invalid("expected the form nodes=2000000");
                set_limits(with_limits(
                    {{setting.substr(0, equals), parse_amount(setting.substr(equals + 1))}}));
              });
            });
  declare_log_level(line);
  line.then([this] {
    if (holds_model(model)) model = model_file_at(model).string();  // It may be a dump.
    for (const std::filesystem::path& path : {std::filesystem::path(model), load.params, load.lib})
      note_input(path);
  });
}

void Setup::declare_running(CommandLine& line) {
  line.group(kInputsGroup);
  line.list("-i,--input", "[NAME=]FILE", "A tensor file, a JPEG, PNG or WAV, or NAME=1.5", inputs);
  line.list("--shape", "NAME=1x3x8x8", "The shape of an input to generate", shapes);
  line.list("--dim", "NAME=N", "The size of a symbolic dimension", dims);
  line.number("--seed", "For generated inputs (0)", seed);
  line.output("--save-inputs", "Save the inputs used", save_inputs);
  media.declare(line);

  line.group(kExecutionGroup);
  line.text("--device", "cpu|cuda[:N]", "Where to run (cpu)", executor.device);
  line.enumeration("--precision", {"fp32", "tf32", "fp16", "bf16"}, "Of products' factors (fp32)",
                   executor.precision);
  line.text("--max-isa", "NAME", "The newest instruction set to use, such as avx2",
            executor.max_isa);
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
  // A file that is named as an input is spared even by a verb that has no need to open it.
  line.then([this] {
    note_input(executor.tuning);
    for (const std::string& option : inputs)
      note_input(std::filesystem::exists(option) ? option : option.substr(option.find('=') + 1));
    if (!save_inputs.empty()) check_tensor_extension(save_inputs);
  });
}

void Setup::declare_calls(CommandLine& line) {
  line.group("Models with state");
  line.each("--state", "IN=OUT",
            "After each call, output OUT becomes input IN; may hold a *, and repeat",
            [this](const std::string& pair) {
              const std::size_t equals = pair.find('=');
              if (equals == std::string::npos)
                throw invalid("--state {}: expected the form 'past*=present*'", pair);
              const auto [entry, added] =
                  executor.state.emplace(pair.substr(0, equals), pair.substr(equals + 1));
              if (entry->second != pair.substr(equals + 1))
                throw invalid("--state {}: expected one output for '{}', found '{}' too", pair,
                              entry->first, entry->second);
            });
  line.number("--calls", "Make so many calls on the same inputs", calls, 1);
  line.number("--decode", "Generate so many tokens, greedily, after the prompt", decode, 1);
  line.then([this] {
    if (calls > 0 && decode > 0) throw invalid("expected --calls or --decode, found both");
    if (calls > 1 && executor.state.empty() && !lower_case(model).ends_with(".tflite"))
      notice("warning: without --state, every call is the same");
  });
}

void Setup::declare_data(CommandLine& line, bool required) {
  line.text(
      "--data", "DIR", "Samples: tensor files, or test_data_set_N folders. -i adds to each",
      [this](const std::string& path) {
        if (path.empty()) throw invalid("--data: expected a folder, found nothing");
        data = path;
      },
      required);
  line.then([this] {
    if (!data.empty() && (!shapes.empty() || !dims.empty() || seed || !save_inputs.empty())) {
      throw invalid(
          "--data: expected no --shape, --dim, --seed or --save-inputs, since no input is "
          "generated");
    }
  });
}

void Setup::declare_remote(CommandLine& line) {
  line.group("On another machine");
  line.text("--remote", "ADDRESS", "HOST:PORT of `opscope serve`, or ssh://USER@HOST",
            [this](const std::string& address) {
              if (address.empty()) throw invalid("--remote: expected an address, found nothing");
              server = address;
            });
  line.content("--token-file", "The server's token; or set OPSCOPE_TOKEN", remote.token);
  line.text("--tls-ca", "FILE", "The certificate to trust, in place of the system's",
            [this](const std::string& path) { remote.tls_ca = path; });
  line.number("--job-deadline", "Seconds that a job may run; the server's by default",
              remote.deadline_s);
}

void Setup::declare_runtime(CommandLine& line) {
  line.group(kRuntimeGroup);
  line.text("--runtime", "NAME", "onnxruntime, openvino, litert, or an adapter's FILE.py",
            [this](const std::string& name) {
              if (name.empty()) throw invalid("--runtime: expected a name, found nothing");
              runtime.name = name == "opscope" ? "" : name;
            });
  line.each("--runtime-option", "KEY=VALUE", "Such as optimization=basic; may repeat",
            [this](const std::string& pair) {
              const std::size_t equals = pair.find('=');
              if (equals == std::string::npos)
                throw invalid("--runtime-option {}: expected the form KEY=VALUE", pair);
              runtime.options[pair.substr(0, equals)] = pair.substr(equals + 1);
            });
  line.text("--python", "PROGRAM", "The Python that has it; $OPSCOPE_PYTHON, or python3",
            [this](const std::string& path) { runtime.python = path; });
  line.number("--runtime-timeout", "Seconds that it may take to load or to run (300)",
              runtime.timeout_s);
}

void Setup::use_runtime(const std::string& name) {
  if (!name.empty()) executor = {.threads = executor.threads};
  if (!runtime.name.empty() || name.empty()) runtime.options.clear();
  runtime.name = name;
}

std::optional<RuntimeOptions> Setup::other_runtime() const {
  if (runtime.name.empty()) {
    if (runtime.options.empty()) return std::nullopt;
    throw invalid("--runtime-option is for another runtime; expected --runtime");
  }
  if (calls + decode > 0 || !executor.state.empty())
    throw unsupported("--state, --calls and --decode do not work with another runtime");
  std::string own = executor.device == "cpu" ? "" : "--device " + executor.device;
  if (const std::string text = options_text(describe_options(executor)); text.starts_with("--"))
    own = text;
  if (!own.empty())
    throw invalid("{} is for opscope's own kernels; expected --runtime-option for {}", own,
                  runtime.name);
  RuntimeOptions options = runtime;
  options.threads = executor.threads;
  return options;
}

void Setup::expect_one_own_call(std::string_view feature) const {
  if (!runtime.name.empty()) throw unsupported("{} does not work with --runtime", feature);
  if (calls + decode > 0) throw unsupported("{} does not work with --calls or --decode", feature);
}

void Setup::will_read(const std::string& path) const {
  namespace fs = std::filesystem;
  note_input(path);
  if (!fs::exists(save_inputs)) return;
  try {
    if (fs::is_directory(path) && !holds_model(path)) {
      open_newest(path);
    } else {
      weight_files(model_file_at(path));
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // It is no model, or loading it will say why.
  }
  expect_not_input(save_inputs);
}

Setup Setup::with(const std::string& verb, const std::string& text) const {
  Setup other = *this;
  other.save_inputs.clear();
  other.runtime.options.clear();
  CommandLine line(verb, text);
  other.declare_running(line);
  other.declare_loading(line);
  other.declare_runtime(line);
  line.parse();
  if (other.runtime.name == runtime.name) {
    other.runtime.options.insert(runtime.options.begin(), runtime.options.end());
  } else if (!other.runtime.name.empty()) {
    other.executor = {.threads = other.executor.threads};
  }
  return other;
}

std::vector<std::string> options_for_running(const CommandLine& line,
                                             std::vector<std::string> used) {
  used.insert(used.end(), {"--limit", "--log-level"});
  std::vector<std::string> ignored;
  for (const char* group : {kLoadingGroup, kInputsGroup, kExecutionGroup, kRuntimeGroup}) {
    for (const std::string& name : line.given_in(group)) {
      if (std::ranges::count(used, name) == 0) ignored.push_back(name);
    }
  }
  return ignored;
}

void warn_of_ignored(const CommandLine& line, std::string_view subject,
                     std::vector<std::string> used) {
  const std::vector<std::string> ignored = options_for_running(line, std::move(used));
  if (!ignored.empty()) notice(strf("warning: ignored for {}: {}", subject, join(ignored, ", ")));
}

void declare_log_level(CommandLine& line) {
  line.text("--log-level", "LEVEL", "debug, info, warn (the default), error or off", set_log_level);
}

void declare_node(CommandLine& line, const char* name, const std::string& help,
                  std::optional<NameOrIndex>& node) {
  line.text(name, "NODE", help, [&node](const std::string& given) { node = given; });
}

}  // namespace opscope::command
