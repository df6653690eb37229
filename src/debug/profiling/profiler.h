#pragma once

#include <vector>

#include "debug/profiling/step_timer.h"
#include "opscope/profile.h"

namespace opscope {

/// Samples one executor's runs. The caller decides when, and has the executor's threads in force.
class Profiler {
 public:
  explicit Profiler(GraphExecutor::Impl& session) : session_(session) {}

  /// The first run, and then more until they stop getting faster or `budget_us` is spent.
  void warm_up(double budget_us);

  void sample_plain() { run_.plain_samples_us.push_back(timed_run(nullptr)); }
  void sample_observed();

  /// See `Profile::Run::noise`.
  double noise() const;

  StepTimer& timer() { return timer_; }

  /// The times, and warnings about them.
  Profile result() const;

 private:
  double timed_run(Observer* observer);
  void warn(Profile& profile) const;
  void warn_of_short_steps(Profile& profile) const;

  GraphExecutor::Impl& session_;
  StepTimer timer_;
  Profile::Run run_;
  std::vector<StepTimer::Total> first_;
  std::vector<StepTimer::Total> latest_;
  std::vector<std::vector<double>> samples_;
  std::vector<double> timer_us_;
  int64_t sampling_since_ns_ = 0;
  int64_t waited_before_ns_ = 0;
};

/// How many runs in all fit a budget, if `done` have taken `elapsed_us`.
int runs_within(double budget_us, int done, double elapsed_us, int least, int most);

}  // namespace opscope
