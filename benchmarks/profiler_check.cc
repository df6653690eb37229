// opscope-profiler-check cost|compare MODEL INPUTS: how true a profile is, and how well a live
// comparison tells a slower step from noise.
#include <algorithm>
#include <iostream>
#include <random>

#include "debug/profiling/statistics.h"
#include "executor/executor_impl.h"
#include "opscope/opscope.h"
#include "runtime/clock.h"

namespace opscope {
namespace {

DebugExecutor executor_for(const char* model, const char* inputs) {
  DebugExecutor executor(Model::load(model), {.threads = 2});
  for (const auto& [name, tensor] : load_tensors(inputs)) executor.set_input(name, tensor);
  return executor;
}

// The observer works only between steps, so all the time there bounds its cost from above.
void print_cost(DebugExecutor executor) {
  const Profile profile = executor.profile({.noise = 0, .budget_ms = 15'000});
  const Profile::Run& run = profile.run;
  std::vector<double> between_us = run.profiled_samples_us;
  for (const StepProfile& step : profile.steps) {
    for (std::size_t i = 0; i < between_us.size(); ++i) between_us[i] -= step.samples_us[i];
  }
  const double each_ns = 1000 / static_cast<double>(profile.steps.size());
  std::cout << strf(
      "{:3} steps: timer {:.0f} ns a step; all time between steps {:.0f} ns a step, {:.3f}% of the "
      "run; "
      "observed less plain {:+.2f}% ({:+.2f} to {:+.2f}); step medians sum to {:.1f}% of the plain "
      "run\n",
      profile.steps.size(), run.timer_us * each_ns, median(between_us) * each_ns,
      100 * median(between_us) / run.plain_us, 100 * run.observer_us / run.plain_us,
      100 * run.observer_ci95_us[0] / run.plain_us, 100 * run.observer_ci95_us[1] / run.plain_us,
      100 * run.steps_us / run.plain_us);
}

/// Has a step spin for a fifth of its own time after each call.
void slow_down(DebugExecutor& executor, std::size_t index) {
  executor.run();
  const Plan* plan = executor.impl().call([&] { return &executor.impl().runner().bind(0); });
  auto& step = const_cast<Step&>(plan->steps.at(index));
  step.run = [run = step.run, &clock = Clock::current()](const KernelArgs& args) {
    const int64_t start = clock.now_ns();
    run(args);
    for (const int64_t end = start + (clock.now_ns() - start) * 6 / 5; clock.now_ns() < end;) {
    }
  };
}

void print_verdicts(const char* model, const char* inputs) {
  constexpr int kTries = 20;
  const Profile profile = executor_for(model, inputs).profile();
  std::vector<std::size_t> large;
  for (std::size_t i = 0; i < profile.steps.size(); ++i) {
    if (profile.steps[i].median_us >= 0.01 * profile.run.plain_us) large.push_back(i);
  }
  std::shuffle(large.begin(), large.end(), std::mt19937(1));
  int quiet = 0;
  int found = 0;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    DebugExecutor before = executor_for(model, inputs);
    DebugExecutor after = executor_for(model, inputs);
    const Comparison same = compare(before, after);
    const bool flagged = same.run.verdict != "same" || same.steps[0].verdict != "same";
    quiet += flagged ? 0 : 1;
    if (flagged) std::cerr << same.to_table({.max_rows = 3});
    const std::size_t victim = large[attempt % large.size()];
    slow_down(after, victim);
    for (const Change& step : compare(before, after).steps) {
      found += step.name == profile.steps[victim].name && step.verdict == "slower" ? 1 : 0;
    }
  }
  std::cout << strf(
      "against itself, nothing flagged in {} of {}; a step 20% slower found in {} of {}\n", quiet,
      kTries, found, kTries);
}

}  // namespace
}  // namespace opscope

int main(int argc, char** argv) try {
  if (argc != 4)
    throw std::invalid_argument("usage: opscope-profiler-check cost|compare MODEL INPUTS");
  if (std::string_view(argv[1]) == "cost") {
    opscope::print_cost(opscope::executor_for(argv[2], argv[3]));
  } else {
    opscope::print_verdicts(argv[2], argv[3]);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
