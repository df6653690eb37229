// import_profile.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "debug/profiling/explain.h"
#include "debug/profiling/statistics.h"
#include "executor/input_tools.h"
#include "formats/model_files.h"
#include "opscope/runtime_executor.h"
#include "runtime/errors.h"
#include "runtimes/steps/step_rows.h"

namespace opscope {
namespace {

/// Adds the shape of each input that a kernel read as its node does.
void add_traced_shapes(const SourceModel& model, const std::vector<ForeignKernel>& kernels,
                       const std::vector<Traced>& traced, GenerateOptions& options) {
  for (std::size_t k = 0; k < kernels.size(); ++k) {
    if (traced[k].nodes.empty()) continue;
    const Node& node = *model.graph()[traced[k].nodes[0]].source;
    for (std::size_t i = 0; i < std::min(node.inputs.size(), kernels[k].input_types.size()); ++i) {
      const auto input = std::ranges::find(model.inputs(), node.inputs[i], &TensorInfo::name);
      const TensorType& type = kernels[k].input_types[i];
      if (input == model.inputs().end() || input->dtype != type.dtype) continue;
      const std::vector<Dim> dims = input->shape.value_or(std::vector<Dim>{});
      if (dims.size() != type.shape.size()) continue;
      for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
        if (const Dim& dim = dims[axis]; dim.size < 0 && !dim.symbol.empty())
          options.dims.emplace(dim.symbol, type.shape[axis]);
      }
    }
  }
}

/// With its rows, but no times.
Profile untimed_profile(const SourceModel& model, const std::vector<ForeignKernel>& kernels,
                        GenerateOptions shapes, const char* runtime) {
  Profile profile;
  profile.model = model.name();
  profile.runtime = {runtime};
  const std::vector<Traced> traced = trace_to_nodes(model.graph(), kernels);
  if (std::ranges::all_of(traced, [](const Traced& each) { return each.nodes.empty(); }))
    throw invalid("expected a profile of {}, found none of its nodes in it", model.name());
  std::optional<TensorMap> inputs;
  const bool is_told = !shapes.dims.empty() || !shapes.shapes.empty();
  if (!is_told) add_traced_shapes(model, kernels, traced, shapes);
  try {
    inputs = inputs_for_planning(model.runnable({}, {}), {}, shapes);
    for (const auto& [name, value] : *inputs)
      profile.inputs.push_back({name, value.type(), "row-major"});
  } catch (const Error& error) {
    if (is_told) throw;
    profile.warnings.push_back(
        strf("there are no FLOPs without the inputs' shapes: {}", error.what()));
  }
  StepRows rows = describe_kernels(model, inputs, kernels, traced);
  profile.elided = std::move(rows.elided);
  std::ranges::move(rows.warnings, std::back_inserter(profile.warnings));
  profile.device = "cpu";
  for (StepInfo& step : rows.steps) {
    if (step.device != "cpu") profile.device = step.device;
    static_cast<StepInfo&>(profile.steps.emplace_back()) = std::move(step);
  }
  return profile;
}

/// Exporters give the same names to the nodes and tensors of different models.
bool is_misfit(const StepProfile& step) {
  const std::string& op = step.attributes.at("runtime_op");
  // ONNX Runtime makes a convolution of a BatchNormalization too.
  return is_heavy(op) && !step.ops.empty() && step.ops[0] != "BatchNormalization" &&
         std::ranges::none_of(step.ops,
                              [&](const std::string& node) { return resembles(op, node); });
}

void add_totals(Profile& profile, const KernelLog::Run* run) {
  constexpr double kMostUnmapped = 0.2;
  Profile::Run& whole = profile.run;
  whole.steps_us = 0;
  double width_us = 0;
  double misfits_us = 0;
  for (StepProfile& step : profile.steps) {
    set_rates(step, step.calls);
    whole.steps_us += step.median_us;
    width_us += step.ci95_us[1] - step.ci95_us[0];
    if (run && is_misfit(step)) misfits_us += step.median_us;
  }
  whole.noise = width_us / 2 / whole.steps_us;
  whole.profiled_us = run ? median(whole.profiled_samples_us) : whole.steps_us;
  whole.other_us = std::max(whole.profiled_us - whole.steps_us, 0.0);
  finish_profile(profile, run);
  if (whole.unmapped_us.value_or(0) + misfits_us > kMostUnmapped * whole.steps_us)
    profile.warnings.emplace_back(
        "much of the time has no fitting nodes; this may be another model's profile, or --layers "
        "may help");
}

Profile from_onnxruntime(const std::filesystem::path& path, const SourceModel& model,
                         const ImportOptions& options) {
  std::optional<GraphFile> optimised;
  if (!options.layers.empty()) {
    optimised = within(options.layers.string(), [&] {
      return read_onnx(map_file(options.layers), {options.layers.parent_path(), true});
    });
  }
  KernelLog log;
  within(path.string(), [&] {
    read_onnxruntime_trace(map_file(path).view, optimised ? &optimised->graph : nullptr, log);
    if (log.kernels.empty())
      throw invalid("expected a profile from ONNX Runtime or trtexec, found no whole run in it");
  });
  Profile profile = untimed_profile(model, log.kernels, options.shapes, "ONNX Runtime");
  for (const KernelLog::Run& run : log.runs) {
    const bool is_first = &run == log.runs.data();
    const bool is_sample = !is_first || log.runs.size() == 1;
    if (is_first) profile.run.first_us = run.us;
    if (is_sample) profile.run.profiled_samples_us.push_back(run.us);
    const std::vector<StepSource::Total> totals = totals_of(run, log.kernels.size());
    for (std::size_t k = 0; k < totals.size(); ++k) {
      StepProfile& step = profile.steps[k];
      step.calls = totals[k].calls;
      if (is_first) step.first_us = totals[k].us;
      if (is_sample) step.samples_us.push_back(totals[k].us);
    }
  }
  for (StepProfile& step : profile.steps)
    static_cast<Statistics&>(step) = Statistics::of(step.samples_us);
  profile.run.runs = std::ssize(profile.run.profiled_samples_us);
  if (log.runs.size() == 1)
    profile.warnings.emplace_back("it holds one run, and a first run is slower than later ones");
  if (profile.device != "cpu")
    profile.warnings.emplace_back(
        "these are the host's times, which on a GPU may be only those of launching");
  add_totals(profile, &log.runs.back());
  return profile;
}

Profile from_trtexec(const std::filesystem::path& path, const SourceModel& model,
                     const ImportOptions& options) {
  const auto read = [](const std::filesystem::path& file, const auto& work) {
    return within(file.string(), [&] {
      const Json json = parse_json(map_file(file).view);
      return work(JsonField(json));
    });
  };
  TrtexecProfile saved = read(path, read_trtexec_profile);
  if (!options.layers.empty())
    read(options.layers, [&](const JsonField& info) { add_trtexec_layers(info, saved.kernels); });
  Profile profile = untimed_profile(model, saved.kernels, options.shapes, "TensorRT");
  profile.run.runs = saved.runs;
  for (std::size_t k = 0; k < saved.kernels.size(); ++k) {
    profile.steps[k].count = saved.runs;
    profile.steps[k].median_us = saved.medians_us[k];
    profile.steps[k].mean_us = saved.means_us[k];
  }
  add_totals(profile, nullptr);
  return profile;
}

}  // namespace

Profile import_profile(const std::filesystem::path& profile, const std::filesystem::path& model,
                       const ImportOptions& options) {
  return guarded([&] {
    const bool is_trtexec = within(profile.string(), [&] {
                              return to_utf8(map_file(profile).view);
                            }).find("\"averageMs\"") != std::string::npos;
    return (is_trtexec ? from_trtexec : from_onnxruntime)(profile, SourceModel(model, {}), options);
  });
}

}  // namespace opscope
