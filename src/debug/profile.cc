#include <algorithm>
#include <cmath>

#include "debug/statistics.h"
#include "debug/step_timer.h"
#include "debug/timing.h"

namespace opscope {
namespace {

/// While `tracing`, it also lists each device step's kernels, from a replay of it just before its
/// call.
class ProfileTimer final : public StepTimer {
 public:
  void before(Runner& runner, const Plan& plan, int step) override {
    if (tracing && plan.steps[step].side == kDevice) {
      Device& device = *runner.target().device();
      const Memory aside = runner.memory_aside(step);
      RunContext context{.replay = true};
      kernels[row_of(runner, plan, step)] =
          device.trace([&] { runner.run_step(step, context, aside.get()); });
    }
    StepTimer::before(runner, plan, step);
  }

  bool run_stretch(Runner& runner, int first, int end, RunContext& context) override {
    return !tracing && StepTimer::run_stretch(runner, first, end, context);
  }

  bool tracing = false;
  std::map<std::size_t, std::vector<DeviceKernel>> kernels;  ///< By row.
};

int runs_for(double run_us) {
  constexpr double kBudgetUs = 1e6;
  return static_cast<int>(std::clamp(kBudgetUs / std::max(2 * run_us, 1.0), 10.0, 200.0));
}

}  // namespace

Profile profile_steps(GraphExecutor::Impl& session, const ProfileOptions& options) {
  if (options.runs < 0) throw invalid("runs: expected 0 or more, found {}", options.runs);
  ProfileTimer timer;
  const auto timed_run = [&](Observer* observer) {
    const int64_t start = timer.watch().now();
    session.run({observer, true});
    return timer.watch().since_us(start);
  };
  timed_run(&timer);
  const std::vector<StepTimer::Total> first = timer.take_totals();
  if (session.target().device()) {  // These two runs are the ones that record its work.
    timed_run(nullptr);
    timed_run(&timer);
    timer.take_totals();
  }
  const double warm_us = timed_run(nullptr);

  Profile profile;
  Profile::Run& run = profile.run;
  run.runs = options.runs > 0 ? options.runs : runs_for(warm_us);
  std::vector<double> plain;
  std::vector<double> profiled;
  std::vector<std::vector<double>> samples;
  std::vector<StepTimer::Total> totals;
  for (int i = 0; i < run.runs; ++i) {
    // Taking turns to go first keeps a steady drift from favouring either kind.
    if (i % 2 == 0) plain.push_back(timed_run(nullptr));
    profiled.push_back(timed_run(&timer));
    if (i % 2 == 1) plain.push_back(timed_run(nullptr));
    totals = timer.take_totals();
    samples.resize(totals.size());
    for (std::size_t row = 0; row < totals.size(); ++row) samples[row].push_back(totals[row].us);
    if (options.progress) options.progress(i + 1, run.runs);
  }

  timer.tracing = options.device_kernels && session.target().device();
  if (timer.tracing) timed_run(&timer);

  timer.describe(session, profile);
  const bool measurable = median(profiled) > 0;
  double steps_us = 0;
  int64_t calls = 0;
  for (std::size_t row = 0; row < samples.size(); ++row) {
    StepProfile& step = profile.steps.emplace_back();
    static_cast<StepInfo&>(step) = timer.rows()[row];
    step.calls = totals[row].calls;
    if (step.device == "cpu") calls += step.calls;
    step.device_kernels = timer.kernels[row];
    step.note = step.kernel == "none" ? kNoWork : measurable ? "" : kTooFast;
    if (!measurable) continue;
    step.median_us = median(samples[row]);
    step.ci95_us = median_interval(samples[row]);
    if (row < first.size()) step.first_us = first[row].us;
    steps_us += step.median_us;
  }
  if (!measurable) return profile;
  run.plain_us = median(plain);
  run.profiled_us = median(profiled);
  run.steps_us = steps_us;
  run.timer_us = 2 * static_cast<double>(calls) * timer.watch().cost_ns() / 1000;
  run.other_us = std::max(run.profiled_us - run.steps_us - run.timer_us, 0.0);
  return profile;
}

}  // namespace opscope
