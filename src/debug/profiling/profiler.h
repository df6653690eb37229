#pragma once

#include <vector>

#include "debug/profiling/step_source.h"
#include "runtime/clock.h"

namespace opscope {

/// Samples a source's runs. The caller decides when.
class Profiler {
 public:
  /// `runs_differ` if they are not all the same work, so that a drift means nothing.
  explicit Profiler(StepSource& source, bool runs_differ = false)
      : source_(source), runs_differ_(runs_differ) {}

  /// The first run, and then more until they stop getting faster or `budget_us` is spent.
  void warm_up(double budget_us);

  void sample_plain() { run_.plain_samples_us.push_back(source_.run_plain()); }
  void sample_observed();

  /// For a source that defers its steps, once the sampling is over.
  void take_deferred();

  /// See `Profile::Run::noise`.
  double noise() const;

  const Stopwatch& watch() const { return watch_; }

  /// The times, and warnings about them.
  Profile result() const;

 private:
  void add_steps(std::vector<StepSource::Total> steps, int64_t earlier_runs);
  void warn(Profile& profile) const;
  void warn_of_short_steps(Profile& profile) const;

  StepSource& source_;
  bool runs_differ_;
  Stopwatch watch_;
  Profile::Run run_;
  std::vector<StepSource::Total> first_;
  std::vector<StepSource::Total> latest_;
  std::vector<std::vector<double>> samples_;
  std::vector<double> timer_us_;
  int64_t sampling_since_ns_ = 0;
  int64_t waited_before_ns_ = 0;
};

// The notes on rows that have no ordinary time.
inline constexpr const char* kNoWork = "no work: its outputs are empty";
inline constexpr const char* kTooFast = "too fast to measure with this clock";

/// How many runs in all fit a budget, if `done` have taken `elapsed_us`.
int runs_within(double budget_us, int done, double elapsed_us, int least, int most);

}  // namespace opscope
