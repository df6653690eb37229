#include <nlohmann/json.hpp>

#include "debug/capture/board_dump.h"
#include "debug/numerics/sensitivity.h"
#include "formats/json/field.h"
#include "formats/json/text.h"
#include "formats/model_folder.h"
#include "formats/tensor_formats.h"
#include "runtimes/adapter.h"
#include "terminal.h"

namespace opscope::command {
namespace {

/// Each is OURS=THEIRS, or a JSON file of such pairs.
std::map<std::string, std::string> read_renames(const std::vector<std::string>& options) {
  std::map<std::string, std::string> renames;
  const auto add = [&](const std::string& ours, const std::string& theirs) {
    if (const std::string& first = renames.emplace(ours, theirs).first->second; first != theirs)
      throw invalid("--map: expected one name for '{}', found '{}' and '{}'", ours, first, theirs);
  };
  for (const std::string& option : options) {
    const std::size_t equals = option.find('=');
    if (equals != std::string::npos && !std::filesystem::exists(option)) {
      add(option.substr(0, equals), option.substr(equals + 1));
      continue;
    }
    within("--map " + option, [&] {
      const Json json = parse_json(map_file(option).view);
      for (const auto& [ours, theirs] : JsonField(json).members()) add(ours, theirs.text());
    });
  }
  return renames;
}

bool holds_tensors(const std::string& path) {
  if (std::filesystem::is_directory(path)) return !holds_model(path);
  const Bytes content = map_file(path);
  if (is_board_dump(path)) return !to_utf8(content.view).starts_with('{');  // As graph JSON would.
  return is_npy(content.view) || is_npz(content.view) || is_safetensors(content.view) ||
         is_tvm_params(content.view) || lower_case(path).ends_with(".pb");
}

/// The same model on another device or in another precision; empty if `word` names neither.
std::optional<ExecutorOptions> variant_of(ExecutorOptions options, const std::string& word) {
  const std::vector<std::string> precisions{"fp32", "tf32", "fp16", "bf16"};
  const auto precision = std::find(precisions.begin(), precisions.end(), word);
  const bool is_device = word == "cpu" || word == "cuda" || word.starts_with("cuda:");
  if (!is_device && precision == precisions.end()) return std::nullopt;
  options.precision = options.emulate = Precision::kFp32;
  if (is_device) {
    options.device = word;
  } else if (word == "tf32" && options.device == "cpu") {
    throw invalid("--against tf32: expected a GPU as the device, found cpu");
  } else {
    (options.device == "cpu" ? options.emulate : options.precision) =
        static_cast<Precision>(precision - precisions.begin());
  }
  return options;
}

/// How to run the other side; empty for stored tensors, and for plain reference kernels.
std::optional<Setup> running_reference(const Setup& setup, const std::string& against,
                                       const std::string& versus) {
  Setup other = setup;
  if (names_a_runtime(against)) {
    other.use_runtime(against);
  } else if (against == "reference") {
    if (versus.empty()) return std::nullopt;
    other.use_runtime("");
    other.executor = {.threads = setup.executor.threads,
                      .kernels = Kernels::kReference,
                      .checkpoint_root = setup.executor.checkpoint_root,
                      .state = setup.executor.state};
  } else if (const std::optional<ExecutorOptions> variant = variant_of(setup.executor, against)) {
    other.use_runtime("");
    other.executor = *variant;
    if (std::filesystem::exists(against))
      notice(
          strf("warning: --against {0} is taken as an option; for the file, write ./{0}", against));
  } else if (!std::filesystem::exists(against)) {
    throw invalid(
        "--against: expected reference, a device, a precision, a runtime or a file, found '{}', "
        "which does "
        "not exist",
        against);
  } else if (holds_tensors(against)) {
    if (versus.empty()) return std::nullopt;
    throw invalid("--vs: expected a reference that runs, found stored tensors");
  } else {
    other.model = against;
    other.load = {.allow_native = setup.load.allow_native};
  }
  return within("--vs", [&] { return other.with("diff", versus); });
}

/// Gives `work` the reference's executor, which has no inputs yet.
template <class Executor, class Work>
DiffReport beside(Executor& executor, const Setup& setup, const Setup& other, const Work& work) {
  const std::optional<RuntimeOptions> runtime = other.other_runtime();
  if constexpr (std::is_same_v<Executor, RemoteExecutor>) {
    RemoteExecutor reference = executor.beside(other.model, other.executor, other.load, runtime);
    return work(reference);
  } else {
    if (runtime) {
      RuntimeExecutor reference(other.model, *runtime, other.load);
      return work(reference);
    }
    std::optional<Model> shared;
    if constexpr (kIsLocal<Executor>) {
      if (other.model == setup.model && other.load.params == setup.load.params &&
          other.load.lib == setup.load.lib)
        shared = executor.model();
    }
    DebugExecutor reference(shared ? *shared : other.load_model(), other.executor);
    return work(reference);
  }
}

DiffReport diff_run(Setup setup, const std::string& against, const std::string& versus,
                    DiffOptions& options) {
  const std::optional<Setup> other = running_reference(setup, against, versus);
  if (setup.runtime.name.empty() && other && !other->runtime.name.empty()) {
    setup.use_runtime("");  // Any --runtime-option is the reference's.
    setup.load.allow_native |= !setup.server.empty();
  }
  return setup.on_executor([&](auto& executor) {
    const auto diff = [&](const auto& work) {
      return with_progress(setup.model, "comparing", options.progress, work);
    };
    if (other) {
      return beside(executor, setup, *other, [&](auto& reference) {
        return diff([&] { return executor.diff(reference, options); });
      });
    }
    return diff([&] {
      return against == "reference" ? executor.diff_reference_kernels(options)
                                    : executor.diff(std::filesystem::path(against), options);
    });
  });
}

/// Either model may be the quantized one, and the other is what runs.
SensitivityReport sensitivity_of(Setup setup, const std::string& other, bool layers) {
  SensitivityOptions options{.layers = layers, .data = setup.data};
  Model original = setup.load_model();
  if (other == "fp16" || other == "bf16") {
    options.dtype = other == "fp16" ? DType::kFloat16 : DType::kBFloat16;
  } else if (other != "reference") {
    options.quantized = Model::load(other);
    if (is_quantized(original)) {
      std::swap(original, *options.quantized);
      setup.model = other;
    }
  }
  const auto rank = [&](auto executor) {
    return with_progress(setup.model, "quantizing", options.progress,
                         [&] { return executor.sensitivity(options); });
  };
  return setup.server.empty() ? rank(setup.prepare(original)) : rank(setup.prepare_remote());
}

}  // namespace

int diff(CommandLine& line) {
  Setup setup;
  Output output;
  DiffOptions options;
  std::string against = "reference";
  std::string versus;
  std::string model;
  std::vector<std::string> renames;
  bool sensitivity = false;
  std::optional<bool> by_layer;
  double rtol = -1;
  double atol = -1;
  line.text("--against", "X",
            "reference (the default), a device, a precision, a runtime, a model, a dump, a tensor "
            "file or a board's log",
            against);
  line.text("--model", "FILE", "If MODEL is a dump or a tensor file: the model that it is of",
            model);
  line.text("--vs", "OPTIONS",
            "What else differs for a reference that runs, such as --vs=--no-fuse", versus);
  line.list("--map", "OURS=THEIRS",
            "A tensor's name in the reference; may hold a *, repeat, or be a JSON file", renames);
  line.list("--ignore", "GLOB", "Nodes whose differences are meant; may repeat", options.ignore);
  line.number("--rtol", "Relative tolerance; by default it suits the dtype", rtol);
  line.number("--atol", "Absolute tolerance; likewise", atol);
  line.flag("--sensitivity",
            "Instead, rank tensors by the harm of rounding each: to 8 bits, or as --against says",
            sensitivity);
  line.choice("--by", {"tensor", "layer"}, "What --sensitivity rounds at a time (tensor)",
              [&](int index) { by_layer = index == 1; });
  setup.declare_data(line);
  output.declare(line, {"html", "model-explorer", "netron"});
  setup.declare(line);
  setup.declare_calls(line);
  setup.declare_runtime(line);
  setup.declare_remote(line);
  line.parse();
  setup.give_calls(options);
  setup.will_read(against);
  options.data = setup.data;
  if (by_layer && !sensitivity) throw invalid("--by is for --sensitivity; expected that too");
  if (sensitivity) {
    setup.expect_one_own_call("--sensitivity");
    if (!renames.empty() || !options.ignore.empty())
      throw invalid("--sensitivity: expected no --map or --ignore, which it has no use for");
    if (output.shows_graph())
      throw invalid("--sensitivity: expected the format table, json or csv, found {}",
                    output.format());
    output.write_report(sensitivity_of(setup, against, by_layer.value_or(false)));
    return 0;
  }
  if (rtol >= 0) options.rtol = rtol;
  if (atol >= 0) options.atol = atol;
  options.renames = read_renames(renames);

  const bool is_stored =
      std::filesystem::is_regular_file(setup.model)
          ? holds_tensors(setup.model) && !lower_case(setup.model).ends_with(".pb")
          : std::filesystem::exists(std::filesystem::path(setup.model) / "manifest.json");
  if (is_stored && model.empty())
    throw invalid(
        "{}: expected a model, found tensors; to compare those, --model names their model",
        setup.model);
  if (!model.empty()) {
    setup.expect_one_own_call("--model");
    if (!setup.server.empty()) throw invalid("with --model nothing runs; expected no --remote");
    for (const std::string& side : {setup.model, against}) {
      if (!std::filesystem::exists(side) || !holds_tensors(side))
        throw invalid("with --model, expected a dump or a tensor file on each side, found '{}'",
                      side);
    }
    warn_of_ignored(line, "stored tensors");
  }
  const DiffReport report = model.empty() ? diff_run(setup, against, versus, options)
                                          : diff_files(setup.model, against, model, options);
  if (!model.empty()) setup.model = model;
  output.write_report(report, setup);
  return report.first_divergence ? kFoundSomething : 0;
}

}  // namespace opscope::command
