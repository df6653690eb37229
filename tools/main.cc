// The command line: verbs, options and exit codes.
#include <CLI/CLI.hpp>
#include <csignal>

#include "runtime/errors.h"
#include "terminal.h"

namespace opscope::command {
namespace {

constexpr int kBadInput = 2;
constexpr int kFailure = 3;

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", strf("opscope {}", version()));
    app_.footer("`opscope VERB --help` lists a verb's options.");
    app_.require_subcommand(0, 1);

    CLI::App& inspect_verb =
        add_verb("inspect", "Describe a model's inputs, outputs and nodes", inspect);
    inspect_verb.add_flag("--plan", a_.plan,
                          "Show the steps, kernels and memory instead of the nodes");
    add_report_options(inspect_verb);

    add_verb("convert", "Write a model as graph JSON, with its weights beside it", convert, false)
        .add_option("-o,--output", a_.output, "The JSON file to write")
        ->type_name("FILE")
        ->required();

    add_report_options(add_verb("run", "Run once, and print or save the outputs", run),
                       "Save the outputs: .npz, .safetensors, .npy, .pb, .json or .csv");

    CLI::App& bench_verb = add_verb("bench", "Time whole runs, unobserved", bench);
    add_number(bench_verb, "--runs", a_.runs, 1, "Timed runs; by default, about a second's worth");
    add_number(bench_verb, "--warmup", a_.warmup, 0, "Untimed runs after the first (3)");
    add_report_options(bench_verb);

    add_time_options(add_verb("time", "Time each step by itself", time));

    CLI::App& profile_verb = add_verb("profile", "Time each step inside whole runs", profile);
    add_number(profile_verb, "--runs", a_.runs, 1,
               "Observed runs; by default, about a second's worth");
    profile_verb.add_flag("--device-kernels", a_.device_kernels,
                          "Also list each step's GPU kernels");
    add_report_options(profile_verb);

    add_report_options(add_verb("tune", "Find the fastest CPU kernel for each step", tune),
                       "The tuning file to add to (MODEL.tuning.json)");

    CLI::App& dump_verb = add_verb("dump", "Save intermediate tensors as .npy files", dump);
    dump_verb.add_option("-o,--output", a_.output, "A new or empty folder, or an earlier dump")
        ->type_name("DIR")
        ->required();
    add_list(dump_verb, "--only", a_.capture.only, "GLOB",
             "Only tensors or nodes that match; may repeat");
    add_node(dump_verb, "--until", a_.capture.until, "Run and save only what this node needs");
    add_choice(dump_verb, "--format", a_.format, {"table", "json"}, "json prints the manifest");
  }

  int parse_and_run(int argc, char** argv) {
    try {
      if (argc < 2)
        throw invalid("expected a verb ({}); try opscope --help", join(keys_of(verbs_), ", "));
      if (argv[1][0] != '-' && !verbs_.contains(argv[1])) {
        throw invalid("expected a verb ({}), found '{}'", join(keys_of(verbs_), ", "),
                      std::string(argv[1]));
      }
      app_.parse(argc, argv);
    } catch (const CLI::Success& done) {
      return app_.exit(done);
    } catch (const CLI::ParseError& error) {
      throw invalid("{}; try opscope {}--help", std::string(error.what()),
                    verbs_.contains(argv[1]) ? std::string(argv[1]) + " " : "");
    }
    if (app_.get_subcommands().empty()) throw invalid("expected a verb; try opscope --help");
    set_log_level(log_level_);
    if (kernels_ == "reference") a_.executor.kernels = Kernels::kReference;
    a_.executor.precision = static_cast<Precision>(
        std::find(precisions_.begin(), precisions_.end(), precision_) - precisions_.begin());
    if (mode_ == "in-order") a_.timing.mode = TimingMode::kInOrder;
    verbs_.at(app_.get_subcommands()[0]->get_name())(a_);
    return 0;
  }

 private:
  template <class T>
  static CLI::Option* add_number(CLI::App& verb, const char* flag, T& value, int least,
                                 const char* help) {
    const auto check = [least](const std::string& text) {
      double number = 0;
      const bool valid = CLI::detail::lexical_cast(text, number) && number >= least;
      return valid ? "" : strf("expected {} or more, found '{}'", least, text);
    };
    return verb.add_option(flag, value, help)->type_name("N")->check(check);
  }

  static CLI::Option* add_list(CLI::App& verb, const char* flag, std::vector<std::string>& values,
                               const char* form, const char* help) {
    const auto add = [&values](const CLI::results_t& results) {
      values = results;
      return true;
    };
    return verb.add_option(flag, add, help)
        ->type_name(form)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }

  static CLI::Option* add_choice(CLI::App& verb, const char* flag, std::string& value,
                                 const std::vector<std::string>& choices, const char* help) {
    const auto check = [choices](const std::string& text) {
      const bool valid = std::find(choices.begin(), choices.end(), text) != choices.end();
      return valid ? "" : strf("expected one of {}, found '{}'", join(choices, ", "), text);
    };
    return verb.add_option(flag, value, help)->type_name(join(choices, "|"))->check(check);
  }

  static void add_node(CLI::App& verb, const char* flag, std::optional<NameOrIndex>& node,
                       const char* help) {
    verb.add_option_function<std::string>(
            flag, [&node](const std::string& name) { node = name; }, help)
        ->type_name("NODE");
  }

  CLI::App& add_verb(const char* name, const char* help, void (*action)(const Arguments&),
                     bool runs = true) {
    verbs_[name] = action;
    CLI::App& verb = *app_.add_subcommand(name, help);
    verb.get_formatter()->column_width(34);
    verb.add_option("MODEL", a_.model, "Graph JSON or an ONNX file")->type_name("")->required();
    if (runs) add_run_options(verb);
    verb.add_option_function<std::string>(
            "--params", [this](const std::string& path) { a_.load.params = path; },
            "Weights that complete or replace the model's")
        ->type_name("FILE")
        ->group("Loading");
    verb.add_flag("--allow-native", a_.load.allow_native, "Permit a model to bring native code")
        ->group("Loading");
    verb.add_option("--log-level", log_level_, "debug, info, warn (the default), error or off")
        ->type_name("LEVEL");
    return verb;
  }

  void add_run_options(CLI::App& verb) {
    for (CLI::Option* option : {
             add_list(verb, "-i,--input", a_.inputs, "[NAME=]FILE",
                      "A .npy, .npz, .safetensors or .pb file"),
             add_list(verb, "--shape", a_.shapes, "NAME=1x3x8x8",
                      "The shape of an input to generate"),
             add_list(verb, "--dim", a_.dims, "NAME=N", "The size of a symbolic dimension"),
             add_number(verb, "--seed", a_.seed, 0, "For generated inputs (0)"),
             verb.add_option("--save-inputs", a_.save_inputs, "Save the inputs used")
                 ->type_name("FILE"),
         }) {
      option->group("Inputs (those not given are generated)");
    }
    for (CLI::Option* option : {
             verb.add_option("--device", a_.executor.device, "Where to run (cpu)")
                 ->type_name("cpu|cuda[:N]"),
             add_choice(verb, "--precision", precision_, precisions_, "Of a GPU's products (fp32)"),
             add_number(verb, "--threads", a_.executor.threads, 0, "By default, one for each core"),
             add_choice(verb, "--kernels", kernels_, {"fast", "reference"},
                        "reference is slow and plain"),
             verb.add_option_function<std::string>(
                     "--tuning", [this](const std::string& path) { a_.executor.tuning = path; },
                     "Kernel choices from `opscope tune`")
                 ->type_name("FILE"),
             verb.add_flag_callback(
                 "--no-fuse", [this] { a_.executor.fuse = false; }, "Give every node its own step"),
             add_list(verb, "--disable-fusion", a_.executor.disabled_fusions, "NAME",
                      "Switch off one fusion; may repeat"),
         }) {
      option->group("Execution");
    }
  }

  void add_report_options(CLI::App& verb, const char* output_help = "Write the result to a file") {
    verb.add_option("-o,--output", a_.output, output_help)->type_name("FILE");
    add_choice(verb, "--format", a_.format, {"table", "json", "csv"},
               "By default, as -o's extension says");
    add_number(verb, "--top", a_.top, 0, "Rows of a table; 0 for all (25 on a terminal)");
  }

  void add_time_options(CLI::App& verb) {
    TimingOptions& timing = a_.timing;
    add_number(verb, "--number", timing.number, 1, "Calls in each repeat (10)");
    add_number(verb, "--repeat", timing.repeat, 1, "Repeats for each step (5)");
    add_number(verb, "--min-repeat-ms", timing.min_repeat_ms, 0,
               "Grow --number until a repeat lasts this long");
    add_choice(verb, "--mode", mode_, {"isolated", "in-order"},
               "Each step alone (the default), or in graph order");
    add_node(verb, "--node", timing.node, "Time only this node's step");
    add_number(verb, "--cooldown-ms", timing.cooldown_ms, 0, "Pause after each repeat");
    verb.add_flag("--cold-cache", timing.cold_cache, "Evict the caches before each call");
    add_number(verb, "--deadline-ms", timing.deadline_ms, 0, "Stop after about this long");
    add_report_options(verb);
  }

  CLI::App app_{
      "Runs a neural-network graph, and shows which op is slow and what each op computed.",
      "opscope"};
  std::map<std::string, void (*)(const Arguments&)> verbs_;
  Arguments a_;
  std::string log_level_ = "warn";
  const std::vector<std::string> precisions_{"fp32", "tf32", "fp16", "bf16"};  // As in Precision.
  std::string precision_ = "fp32";
  std::string kernels_;
  std::string mode_;
};

}  // namespace
}  // namespace opscope::command

int main(int argc, char** argv) {
  using opscope::ErrorCode;
  namespace command = opscope::command;
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size then fails a write, like a full disk.
  try {
    return command::Parser().parse_and_run(argc, argv);
  } catch (...) {
    const opscope::Error error = opscope::current_error();
    command::notice(std::string("error: ") + error.what());
    const bool input =
        error.code() == ErrorCode::kInvalidInput || error.code() == ErrorCode::kUnsupported;
    return input ? command::kBadInput : command::kFailure;
  }
}
