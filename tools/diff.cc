#include <nlohmann/json.hpp>

#include "debug/numerics/sensitivity.h"
#include "formats/json/field.h"
#include "formats/model_folder.h"
#include "formats/tensor_formats.h"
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
  if (against == "reference") {
    if (versus.empty()) return std::nullopt;
    other.executor = {.threads = setup.executor.threads,
                      .kernels = Kernels::kReference,
                      .checkpoint_root = setup.executor.checkpoint_root,
                      .state = setup.executor.state};
  } else if (const std::optional<ExecutorOptions> variant = variant_of(setup.executor, against)) {
    other.executor = *variant;
    if (std::filesystem::exists(against))
      notice(
          strf("warning: --against {0} is taken as an option; for the file, write ./{0}", against));
  } else if (!std::filesystem::exists(against)) {
    throw invalid(
        "--against: expected reference, a device, a precision or a file, found '{}', which does "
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

DebugExecutor beside(const DebugExecutor& executor, const Setup& setup, const Setup& other) {
  const bool same_model = other.model == setup.model && other.load.params == setup.load.params &&
                          other.load.lib == setup.load.lib;
  return DebugExecutor(same_model ? executor.model() : other.load_model(), other.executor);
}

RemoteExecutor beside(const RemoteExecutor& executor, const Setup& /*setup*/, const Setup& other) {
  return executor.beside(other.model, other.executor, other.load);
}

/// Either model may be the quantized one, and the other is what runs.
SensitivityReport sensitivity_of(Setup setup, const std::string& other) {
  SensitivityOptions options;
  Model original = setup.load_model();
  if (other != "reference") {
    options.quantized = Model::load(other);
    if (is_quantized(original)) {
      std::swap(original, *options.quantized);
      setup.model = other;
    }
  }
  DebugExecutor executor = setup.prepare(original);
  return with_progress(setup.model, "quantizing", options.progress,
                       [&] { return executor.sensitivity(options); });
}

}  // namespace

int diff(CommandLine& line) {
  Setup setup;
  Output output;
  DiffOptions options;
  std::string against = "reference";
  std::string versus;
  std::vector<std::string> renames;
  bool sensitivity = false;
  double rtol = -1;
  double atol = -1;
  line.text("--against", "X",
            "reference (the default), a device, a precision, a model, a dump or a tensor file",
            against);
  line.text("--vs", "OPTIONS",
            "What else differs for a reference that runs, such as --vs=--no-fuse", versus);
  line.list("--map", "OURS=THEIRS",
            "A tensor's name in the reference; may hold a *, repeat, or be a JSON file", renames);
  line.list("--ignore", "GLOB", "Nodes whose differences are meant; may repeat", options.ignore);
  line.number("--rtol", "Relative tolerance; by default it suits the dtype", rtol);
  line.number("--atol", "Absolute tolerance; likewise", atol);
  line.flag("--sensitivity",
            "Instead, quantize one tensor at a time, and rank them by harm to the output",
            sensitivity);
  output.declare(line, {"html"});
  setup.declare(line);
  setup.declare_calls(line);
  setup.declare_remote(line);
  line.parse();
  setup.give_calls(options);
  setup.will_read(against);
  if (sensitivity) {
    setup.expect_one_local_call("--sensitivity");
    if (!renames.empty() || !options.ignore.empty())
      throw invalid("--sensitivity: expected no --map or --ignore, which it has no use for");
    if (output.format() == "html")
      throw invalid("--sensitivity: expected the format table, json or csv, found html");
    output.write_report(sensitivity_of(setup, against));
    return 0;
  }
  if (rtol >= 0) options.rtol = rtol;
  if (atol >= 0) options.atol = atol;
  options.renames = read_renames(renames);

  const std::optional<Setup> other = running_reference(setup, against, versus);
  const DiffReport report = setup.on_executor([&](auto& executor) {
    std::optional reference = other ? std::optional(beside(executor, setup, *other)) : std::nullopt;
    return with_progress(setup.model, "comparing", options.progress, [&] {
      if (reference) return executor.diff(*reference, options);
      return against == "reference" ? executor.diff_reference_kernels(options)
                                    : executor.diff(std::filesystem::path(against), options);
    });
  });
  output.write_report(report);
  return report.first_divergence ? kFoundSomething : 0;
}

}  // namespace opscope::command
