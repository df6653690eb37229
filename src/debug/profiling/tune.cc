#include <algorithm>

#include "debug/profiling/statistics.h"
#include "debug/profiling/timing.h"
#include "formats/tuning_file.h"
#include "kernels/cpu/cpu_kernels.h"

namespace opscope {
namespace {

constexpr int kRounds = 5;
constexpr double kLeastGain = 0.03;  // Less is taken for noise.

std::string key_of(const StepInfo& step) {
  std::vector<Shape> inputs(step.inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = step.inputs[i].type.shape;
  return step_key(step.op, inputs, step.outputs[0].type.shape);
}

/// An executor like `original` that uses this kernel wherever it can; the defaults for "".
std::unique_ptr<GraphExecutor::Impl> preferring(const GraphExecutor::Impl& original,
                                                const std::string& kernel) {
  auto executor = std::make_unique<GraphExecutor::Impl>(
      original.model(), original.target().options(), KernelChoices{{"", kernel}});
  const std::vector<ValueId>& inputs = original.graph().inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& value = original.runner().frame().boundary(inputs[i]);
    if (value.defined()) executor->set_input(i, value, false);
  }
  return executor;
}

}  // namespace

TuningReport tune_kernels(const GraphExecutor::Impl& executor, const std::filesystem::path& path,
                          const Progress& progress) {
  if (executor.target().device())
    throw unsupported("tuning chooses CPU kernels; expected device cpu");
  TuningFile file = std::filesystem::exists(path) ? read_tuning(path) : TuningFile{};
  std::vector<std::string> kernels = cpu_kernels().rivals();
  kernels.insert(kernels.begin(), "");
  std::vector<std::unique_ptr<GraphExecutor::Impl>> trials;
  trials.reserve(kernels.size());
  for (const std::string& kernel : kernels) trials.push_back(preferring(executor, kernel));

  // In graph order, so that weights come from as far away as in a real run; and in turns, so that
  // the machine's drift falls on every kernel alike.
  std::map<std::string, std::map<std::string, std::vector<double>>> samples;  // By key and kernel.
  std::map<std::string, std::string> defaults;
  for (int64_t turn = 0, turns = kRounds * std::ssize(kernels); turn < turns; ++turn) {
    const std::size_t which = turn % kernels.size();
    for (const StepTiming& step : time_steps(
             *trials[which], {.number = 2, .repeat = 1, .mode = TimingMode::kInOrder}, nullptr)) {
      const std::string kernel = step.kernel.substr(0, step.kernel.find('/'));
      if (std::count(kernels.begin(), kernels.end(), kernel) == 0) continue;
      if (which == 0) defaults[key_of(step)] = kernel;
      if (which == 0 || kernel == kernels[which])
        samples[key_of(step)][kernel].push_back(step.median_us);
    }
    if (progress) progress(turn + 1, turns);
  }

  TuningReport report;
  for (const auto& [key, usual] : defaults) {
    const double usual_us = median(samples[key][usual]);
    TuningReport::Choice choice{key, usual, usual_us, usual, usual_us};
    for (const auto& [kernel, times] : samples[key]) {
      if (!(median(times) < std::min(choice.us, usual_us * (1 - kLeastGain)))) continue;
      choice.kernel = kernel;
      choice.us = median(times);
    }
    file[{cpu_name(), executor.target().options().threads, key}] = choice.kernel;
    report.choices.push_back(std::move(choice));
  }
  write_tuning(path, file);
  return report;
}

}  // namespace opscope
