#include "debug/profiling/profiler.h"

#include <algorithm>
#include <cmath>

#include "debug/profiling/machine.h"
#include "debug/profiling/statistics.h"
#include "reports/table.h"

namespace opscope {
namespace {

constexpr double kNotable = 0.05;

/// The change from the first third of the samples to the last, if it is beyond their noise.
double drift(const std::vector<double>& samples) {
  const std::ptrdiff_t third = std::ssize(samples) / 3;
  if (third < 3) return 0;
  const Statistics early = Statistics::of({samples.begin(), samples.begin() + third});
  const Statistics late = Statistics::of({samples.end() - third, samples.end()});
  const bool apart = early.ci95_us[1] < late.ci95_us[0] || late.ci95_us[1] < early.ci95_us[0];
  return apart ? late.median_us / early.median_us - 1 : 0;
}

/// The same for a change too late to move the last third's median: in the last fifth, tenth or
/// twentieth of the runs. So few samples are easily all high by chance, so they must lie beyond
/// nine tenths of the first half's, and both kinds of run count.
double late_drift(const Profile::Run& run) {
  constexpr std::ptrdiff_t kFewest = 4;
  std::vector<double> samples;
  for (std::size_t i = 0; i < run.plain_samples_us.size(); ++i) {
    samples.push_back(run.plain_samples_us[i]);
    samples.push_back(run.profiled_samples_us[i] - run.observer_us);
  }
  const std::ptrdiff_t count = std::ssize(samples);
  if (count < 4 * kFewest) return 0;
  std::vector<double> early(samples.begin(), samples.begin() + count / 2);
  std::sort(early.begin(), early.end());
  const std::size_t tenth = early.size() / 10;
  for (const int part : {5, 10, 20}) {
    const Statistics late =
        Statistics::of({samples.end() - std::max(count / part, kFewest), samples.end()});
    const double change = late.median_us / median(early) - 1;
    const bool apart = late.ci95_us[0] > early.rbegin()[tenth] || late.ci95_us[1] < early[tenth];
    if (apart && std::abs(change) > kNotable) return change;
  }
  return 0;
}

}  // namespace

int runs_within(double budget_us, int done, double elapsed_us, int least, int most) {
  const double affordable = std::floor(done * budget_us / std::max(elapsed_us, 1e-3));
  return std::max(static_cast<int>(std::clamp<double>(affordable, least, most)), done);
}

void Profiler::warm_up(double budget_us) {
  constexpr int kMostWarmUps = 50;
  constexpr int kSteadyRuns = 3;
  constexpr double kGain = 0.98;
  StepSource::Sample first = source_.run_observed();
  run_.first_us = first.us;
  first_ = std::move(first.steps);
  const int64_t start = watch_.now();
  double best_us = INFINITY;
  for (int steady = 0; steady < kSteadyRuns && run_.warmup_runs < kMostWarmUps;) {
    const double us = source_.run_plain();
    ++run_.warmup_runs;
    steady = us < kGain * best_us ? 0 : steady + 1;
    best_us = std::min(best_us, us);
    if (watch_.since_us(start) > budget_us) break;
  }
  waited_before_ns_ = Clock::current().waited_ns();
  sampling_since_ns_ = watch_.now();
}

void Profiler::add_steps(std::vector<StepSource::Total> steps, int64_t earlier_runs) {
  latest_ = std::move(steps);
  // A new row did not run so far.
  if (samples_.size() < latest_.size())
    samples_.resize(latest_.size(), std::vector<double>(earlier_runs));
  for (std::size_t row = 0; row < latest_.size(); ++row) samples_[row].push_back(latest_[row].us);
}

void Profiler::take_deferred() {
  std::vector<std::vector<StepSource::Total>> runs = source_.take_deferred();
  const int64_t unsampled = std::ssize(runs) - run_.runs;
  if (unsampled > 0) first_ = runs[0];
  for (int64_t i = std::max<int64_t>(unsampled, 0); i < std::ssize(runs); ++i)
    add_steps(std::move(runs[i]), i - unsampled);
}

void Profiler::sample_observed() {
  StepSource::Sample sample = source_.run_observed();
  add_steps(std::move(sample.steps), run_.runs);
  timer_us_.push_back(sample.timer_us);
  run_.profiled_samples_us.push_back(sample.us);
  ++run_.runs;
}

double Profiler::noise() const {
  double width = 0;
  double total = 0;
  for (const std::vector<double>& samples : samples_) {
    const auto [low, high] = median_interval(samples);
    width += high - low;
    total += median(samples);
  }
  return width / 2 / total;
}

// The timer's cost is taken off each call, but it varies by about its own size, and the CPU
// overlaps it with the step. Under five times that cost, the doubt is a large part of the figure.
void Profiler::warn_of_short_steps(Profile& profile) const {
  constexpr double kLeastMultiple = 5;
  std::vector<std::string> names;
  double cost_us = 0;
  for (const StepProfile& step : profile.steps) {
    const double own_cost_us = source_.timer_cost_us(step.device);
    if (step.kernel == "none" ||
        step.median_us >= kLeastMultiple * own_cost_us * static_cast<double>(step.calls))
      continue;
    names.push_back(step.name);
    cost_us = std::max(cost_us, own_cost_us);
  }
  if (names.empty()) return;
  profile.warnings.push_back(strf(
      "the time of {} is rough, being under {} times the timer's cost of {} a call: {}",
      count_of(names.size(), "step"), kLeastMultiple, format_time(cost_us), quoted_list(names, 2)));
}

void Profiler::warn(Profile& profile) const {
  if (const double change = runs_differ_ ? 0 : drift(run_.plain_samples_us);
      std::abs(change) > kNotable) {
    profile.warnings.push_back(
        strf("times drifted by {:+.0f}% from the first runs to the last", 100 * change));
  } else if (const double late = runs_differ_ ? 0 : late_drift(profile.run); late != 0) {
    profile.warnings.push_back(strf("times drifted by {:+.0f}% in the last few runs", 100 * late));
  }
  warn_of_short_steps(profile);
  const double waited_us =
      static_cast<double>(Clock::current().waited_ns() - waited_before_ns_) / 1000;
  const double elapsed_us = watch_.since_us(sampling_since_ns_);
  constexpr double kResolutionUs = 20'000;  // The host's share is counted in ticks of 10 ms.
  if (waited_us > std::max(kNotable * elapsed_us, kResolutionUs)) {
    profile.warnings.push_back(
        strf("the machine is busy: threads waited for a CPU {:.0f}% of the time",
             100 * std::min(waited_us / elapsed_us, 1.0)));
  }
  if (is_debug_build())
    profile.warnings.emplace_back("this is a debug build, so its times are too long");
}

Profile Profiler::result() const {
  Profile profile;
  source_.describe(profile);
  const bool measurable = median(run_.profiled_samples_us) > 0;
  double steps_us = 0;
  for (std::size_t row = 0; row < samples_.size(); ++row) {
    StepProfile& step = profile.steps.emplace_back();
    static_cast<StepInfo&>(step) = source_.steps()[row];
    step.calls = latest_[row].calls;
    step.note = step.kernel == "none" ? kNoWork : measurable ? "" : kTooFast;
    if (!measurable) continue;
    step.samples_us = samples_[row];
    static_cast<Statistics&>(step) = Statistics::of(step.samples_us);
    if (row < first_.size()) step.first_us = first_[row].us;
    steps_us += step.median_us;
  }
  Profile::Run& run = profile.run;
  run = measurable ? run_ : Profile::Run{run_.runs, run_.warmup_runs};
  if (!measurable) return profile;
  run.plain_us = median(run.plain_samples_us);
  run.plain_ci95_us = median_interval(run.plain_samples_us);
  run.profiled_us = median(run.profiled_samples_us);
  run.steps_us = steps_us;
  run.timer_us = median(timer_us_);
  run.other_us = std::max(run.profiled_us - run.steps_us - run.timer_us, 0.0);
  std::vector<double> extra_us = run.plain_samples_us;
  for (std::size_t i = 0; i < extra_us.size(); ++i)
    extra_us[i] = run.profiled_samples_us[i] - extra_us[i];
  run.observer_us = median(extra_us);
  run.observer_ci95_us = median_interval(extra_us);
  run.noise = noise();
  warn(profile);
  return profile;
}

}  // namespace opscope
