// The verbs profile, report and compare.
#include <nlohmann/json.hpp>

#include "formats/json/text.h"
#include "formats/model_files.h"
#include "runtime/files.h"
#include "terminal.h"

namespace opscope::command {
namespace {

/// How a profile is shown.
struct View {
  Output output;
  std::optional<GroupBy> group_by;

  void declare(CommandLine& line, const std::vector<std::string>& formats) {
    line.choice("--group-by", {"op", "shape", "module"}, "A row for each group of steps",
                [this](int index) { group_by = static_cast<GroupBy>(index); });
    output.declare(line, formats);
  }

  Profile apply(const Profile& profile) const {
    return group_by ? profile.grouped(*group_by) : profile;
  }
};

void drop_samples(Profile& profile) {
  for (StepProfile& step : profile.steps) step.samples_us.clear();
  profile.run.plain_samples_us.clear();
  profile.run.profiled_samples_us.clear();
  for (Profile& phase : profile.phases) drop_samples(phase);
}

/// ONNX Runtime and trtexec each write a list.
bool is_foreign_profile(const std::string& path) {
  const Bytes content = map_file(path);
  if (!is_text(content.view)) return false;
  const std::string text = within(path, [&] { return to_utf8(content.view); });
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first != std::string::npos && text[first] == '[' &&
         (text.find("\"ph\"") != std::string::npos ||
          text.find("\"averageMs\"") != std::string::npos);
}

Profile load_profile(const std::string& path) {
  if (is_foreign_profile(path))
    throw invalid(
        "{}: this is another runtime's profile; expected `opscope report {} --model MODEL`", path,
        path);
  const Bytes content = map_file(path);
  return within(path, [&] { return Profile::from_json(content.view); });
}

/// Of the files that `compare` takes, only a profile is JSON with steps.
bool is_profile(const std::string& path) {
  if (std::filesystem::is_directory(path)) return false;
  const Bytes content = map_file(path);
  if (!is_text(content.view)) return false;
  if (is_foreign_profile(path)) return true;
  try {
    const Json json = parse_json(content.view);
    return json.is_object() && json.contains("steps");
  } catch (const Error&) {
    return content.view.substr(0, 100).find("opscope-profile") != std::string_view::npos;
  }
}

/// Gives `work` the executor of one side of a comparison.
template <class Work>
Comparison on_side(const Setup& setup, const Work& work) {
  if (setup.runtime.name.empty()) {
    DebugExecutor own = setup.prepare();
    return work(own);
  }
  RuntimeExecutor other = setup.prepare_runtime();
  return work(other);
}

}  // namespace

int profile(CommandLine& line) {
  Setup setup;
  View view;
  ProfileOptions options;
  std::vector<std::string> metrics;
  bool samples = false;
  line.number("--runs", "Observed runs, in place of --noise and --budget-ms", options.runs, 1);
  line.percentage("--noise", "Sample until the steps' intervals are this narrow (1)",
                  options.noise);
  line.number("--budget-ms", "Or until this long has passed (3000)", options.budget_ms);
  line.list("--metrics", "NAME,...",
            "Count these for each step: all, cycles, page_faults and so on", metrics);
  line.flag("--device-kernels", "Also list each step's GPU kernels", options.device_kernels);
  line.flag("--samples", "Keep every sample in JSON and CSV", samples);
  view.declare(line, {"trace", "html", "model-explorer", "netron", "tvm-json", "tvm-csv"});
  setup.declare(line);
  setup.declare_calls(line);
  setup.declare_runtime(line);
  setup.declare_remote(line);
  line.parse();
  setup.give_calls(options);
  if (view.output.is_for_tvm()) setup.expect_one_own_call("--format " + view.output.format());
  if (!metrics.empty()) {
    const std::string all = join(metrics, ",");
    const std::vector<std::string_view> names = split(all, ',');
    options.collectors.push_back(builtin_metrics({names.begin(), names.end()}));
  }
  setup.on_executor([&](auto& executor) {
    Profile result = view.apply(with_progress(setup.model, "profiling", options.progress,
                                              [&] { return executor.profile(options); }));
    result.seed = setup.seed_used;
    if (!samples) drop_samples(result);
    if constexpr (!std::is_same_v<decltype(executor), RuntimeExecutor&>) {
      if (view.output.is_for_tvm()) return view.output.write_for_tvm(executor, result);
    }
    view.output.write_report(result, setup);
  });
  return 0;
}

int report(CommandLine& line) {
  View view;
  std::string path;
  std::string layers;
  Setup setup;
  line.text("PROFILE", "", "JSON from `opscope profile`, ONNX Runtime or trtexec", path, true);
  view.declare(line, {"trace", "html", "model-explorer", "netron"});
  declare_log_level(line);
  line.group("For another runtime's profile");
  line.text("--model", "MODEL", "The model that it ran; for any profile, the graph to draw",
            setup.model);
  line.text("--layers", "FILE", "ONNX Runtime's optimised model, or trtexec's layer information",
            layers);
  line.list("--shape", "NAME=1x3x8x8", "An input's shape, for FLOPs", setup.shapes);
  line.list("--dim", "NAME=N", "Or the size of a symbolic dimension", setup.dims);
  line.parse();
  if (setup.model.empty() || (is_profile(path) && !is_foreign_profile(path))) {
    const Profile saved = load_profile(path);
    std::vector<std::string> given = line.given_in("For another runtime's profile");
    if (view.output.shows_graph()) std::erase(given, "--model");
    if (!given.empty())
      notice(strf("warning: ignored for opscope's own profile: {}", join(given, ", ")));
    view.output.write_report(view.apply(saved), setup);
    return 0;
  }
  Profile imported =
      view.apply(import_profile(path, setup.model, {layers, setup.generate_options()}));
  drop_samples(imported);
  view.output.write_report(imported, setup);
  return 0;
}

int compare(CommandLine& line) {
  Setup before;
  Output output;
  CompareOptions options;
  std::string second;
  std::optional<std::string> versus;
  line.text("BEFORE", "", "A saved profile, or a model", before.model, true);
  line.text("AFTER", "", "Another of the same kind; for a model, the same one by default", second);
  line.percentage("--threshold", "A smaller change counts as none (10)", options.threshold);
  line.percentage("--min-share", "So does one under this share of the run (0.1)",
                  options.min_share);
  line.text("--vs", "OPTIONS", "What differs after, such as --vs='--threads 1 --no-fuse'",
            [&](const std::string& text) { versus = text; });
  line.number("--runs", "Of each model; by default, until the verdicts are clear", options.runs, 1);
  line.number("--budget-ms", "Or until this long has passed (10000)", options.budget_ms);
  output.declare(line);
  before.declare_running(line);
  before.declare_loading(line);
  before.declare_runtime(line);
  line.parse();
  const bool is_alone = second.empty() && !versus;
  if (is_alone && before.runtime.name.empty())
    throw invalid(
        "expected a second profile or model, --vs or --runtime; try opscope compare --help");

  Comparison result;
  if (is_profile(before.model) || (!second.empty() && is_profile(second))) {
    if (versus) throw invalid("--vs: expected models to run, found a saved profile");
    warn_of_ignored(line, "saved profiles");
    const Profile first = load_profile(before.model);
    result = opscope::compare(first, load_profile(second), options);
  } else {
    Setup after = within("--vs", [&] { return before.with("compare", versus.value_or("")); });
    if (!second.empty()) after.model = second;
    before.will_read(second);
    if (is_alone) {  // opscope, and then that runtime.
      after.executor = {.threads = after.executor.threads};
      before.use_runtime("");
    }
    result = on_side(before, [&](auto& first) {
      return on_side(after, [&](auto& other) {
        return with_progress(second.empty() ? before.model : before.model + " and " + second,
                             "comparing", options.progress,
                             [&] { return opscope::compare(first, other, options); });
      });
    });
  }
  output.write_report(result);
  return result.regressed() ? kFoundSomething : 0;
}

}  // namespace opscope::command
