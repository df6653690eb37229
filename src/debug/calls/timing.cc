#include "debug/profiling/timing.h"

#include <algorithm>

#include "debug/calls/calls.h"
#include "debug/profiling/executor_steps.h"
#include "debug/profiling/profiler.h"
#include "debug/profiling/statistics.h"

namespace opscope {
namespace {

/// Each run is all of the calls.
class WholeSeries final : public StepSource {
 public:
  WholeSeries(DebugImpl& executor, Calls& calls) : header_(executor), calls_(calls) {}

  double run_plain() override {
    calls_.restart();
    const int64_t start = watch_.now();
    calls_.run_until(1);
    first_call_us.push_back(watch_.since_us(start));
    calls_.run_until(calls_.count());
    return watch_.since_us(start);
  }

  Sample run_observed() override {
    throw internal_error("a series of calls is observed call by call");
  }
  const std::vector<StepInfo>& steps() const override { return header_.steps(); }
  void describe(ReportHeader& header) const override { header_.describe(header); }

  std::vector<double> first_call_us;

 private:
  ExecutorSteps header_;
  Calls& calls_;
  Stopwatch watch_;
};

void warn_of_replanning(const Calls& calls, ReportHeader& report) {
  if (calls.why_replanned().empty()) return;
  report.warnings.push_back(
      "each token also takes the time to make a plan, which is not counted here: " +
      calls.why_replanned());
}

/// Samples calls [first, count) in whole passes. Each pass starts and ends in the middle, so that
/// the steps are described at the length that their medians belong to.
Profile profile_series(Calls& calls, int first, const ProfileOptions& options) {
  constexpr int kLeastSamples = 12;
  constexpr int kMostSamples = 4000;
  const int length = calls.count() - first;
  const int middle = first + length / 2;
  calls.run_until(middle);
  Calls::Executor& executor = calls.prepare();
  ExecutorSteps steps(executor);
  Profiler profiler(steps, true);
  const double budget_us = 1000 * options.budget_ms;
  profiler.warm_up(budget_us / 20);
  const int64_t start = profiler.watch().now();
  int passes = std::max(options.runs, 1);
  for (int done = 0; done < passes * length;) {
    calls.in_call([&] {
      if (!executor.target().cache()) steps.run_plain();  // It may have to be planned.
      if (done % 2 == 0) profiler.sample_plain();
      profiler.sample_observed();
      if (done % 2 == 1) profiler.sample_plain();
      calls.finish();
    });
    if (calls.index() == calls.count()) calls.restart();
    calls.run_until(first);
    calls.prepare();
    if (++done % length == 0 && options.runs == 0) {
      const bool has_time = profiler.watch().since_us(start) * (passes + 1) / passes < budget_us;
      if (done < kLeastSamples ||
          (has_time && done < kMostSamples && profiler.noise() > options.noise))
        ++passes;
    }
    if (options.progress) options.progress(done, int64_t{passes} * length);
  }
  Profile profile = profiler.result();
  steps.explain(profile, options);
  for (int call = first;
       calls.feed() && !profile.run.plain_samples_us.empty() && call < calls.count(); ++call) {
    std::vector<double> whole;
    std::vector<double> attention;
    for (int i = (call - middle + length) % length; i < passes * length; i += length) {
      whole.push_back(profile.run.plain_samples_us[i]);
      attention.push_back(0);
      for (const StepProfile& step : profile.steps)
        attention.back() += step.op.ends_with("Attention") ? step.samples_us[i] : 0;
    }
    profile.tokens.push_back({calls.feed()->past(call + 1), median(whole), median(attention)});
  }
  return profile;
}

/// A report of phases says what they share.
template <class Report>
Report of_phases(const DebugImpl& executor, std::vector<Report> phases) {
  Report whole;
  static_cast<ReportHeader&>(whole) = phases[0];
  whole.warnings.clear();
  whole.elided.clear();
  for (Report& phase : phases) {
    phase.name = &phase == phases.data() ? "prefill" : "decode";
    std::erase_if(phase.inputs, [&](const StepTensor& input) {
      return !executor.graph().by_name.contains(input.name);
    });
  }
  whole.inputs = phases[0].inputs;
  whole.phases = std::move(phases);
  return whole;
}

}  // namespace

BenchReport bench_calls(DebugImpl& executor, const BenchOptions& options) {
  Calls calls(executor, debug_calls(options, true));
  WholeSeries series(executor, calls);
  BenchReport report = time_whole_runs(series, options, 3);
  report.calls = calls.count();
  const Feed* feed = calls.feed();
  if (!feed) return report;
  const std::vector<double> first(series.first_call_us.end() - std::ssize(report.samples_us),
                                  series.first_call_us.end());
  std::vector<double> rest = report.samples_us;
  for (std::size_t i = 0; i < rest.size(); ++i) rest[i] -= first[i];
  report.prompt_tokens = feed->prompt_tokens();
  report.first_token_us = median(first);
  report.prefill_tokens_per_s = 1e6 * static_cast<double>(feed->prompt_tokens()) / median(first);
  if (calls.count() > 1)
    report.decode_tokens_per_s =
        1e6 * static_cast<double>(feed->batch() * (calls.count() - 1)) / median(rest);
  return report;
}

Profile profile_calls(DebugImpl& executor, const ProfileOptions& options) {
  Calls calls(executor, debug_calls(options, true));
  check_profile_options(options);
  if (!calls.feed()) return profile_series(calls, 0, options);
  ExecutorSteps prompt(calls.prepare());
  std::vector phases{profile_steps(prompt, options)};
  if (calls.count() > 1) {
    phases.push_back(profile_series(calls, 1, options));
    warn_of_replanning(calls, phases.back());
  }
  std::vector<Span> timeline;
  double start_us = 0;
  for (Profile& phase : phases) {
    const int64_t tokens =
        &phase == phases.data() ? calls.feed()->prompt_tokens() : calls.feed()->batch();
    phase.tokens_per_s = 1e6 * static_cast<double>(tokens) / phase.run.plain_us;
    for (const Span& span : phase.timeline) timeline.emplace_back(span).start_us += start_us;
    if (!phase.timeline.empty()) start_us += phase.timeline[0].duration_us;
  }
  Profile whole = of_phases(executor, std::move(phases));
  whole.timeline = std::move(timeline);
  return whole;
}

TimingReport time_calls(DebugImpl& executor, const TimingOptions& options) {
  Calls calls(executor, debug_calls(options, true));
  const auto time_call = [&](int call) {
    calls.run_until(call);
    DebugImpl& own = prepared(calls);
    return time_steps(
        own, options,
        options.node ? &own.graph().nodes[find_node(own.graph(), *options.node)] : nullptr);
  };
  if (!calls.feed()) return time_call(calls.count() - 1);
  std::vector phases{time_call(0)};
  if (calls.count() > 1) {
    phases.push_back(time_call(calls.count() - 1));
    warn_of_replanning(calls, phases.back());
  }
  return of_phases(executor, std::move(phases));
}

}  // namespace opscope
