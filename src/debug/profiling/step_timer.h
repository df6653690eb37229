#pragma once

#include <utility>
#include <vector>

#include "debug/profiling/event_timer.h"
#include "debug/profiling/step_source.h"
#include "debug/profiling/step_table.h"
#include "runtime/clock.h"

namespace opscope {

/// Times each step inside whole runs. A step's time leaves out that of the steps nested in it.
class StepTimer : public StepTable {
 public:
  using Total = StepSource::Total;

  void before(Runner& runner, const Plan& plan, int step) override;
  void after(Runner& runner, const Plan& plan, int step) override;

  bool run_stretch(Runner& runner, int first, int end, RunContext& context) override;

  const Stopwatch& watch() const { return watch_; }

  /// For each row, since the last call.
  std::vector<Total> take_totals();

  /// What has been left out of those as the timer's own cost, since the last call.
  double take_timer_us() { return std::exchange(timer_us_, 0); }

  /// Adds one whole run and its steps to a timeline.
  void trace(GraphExecutor::Impl& executor, bool replay, Timeline& timeline);

 private:
  struct Open {
    int row;
    int64_t start = 0;
    double nested_us = 0;
  };

  struct Logged {
    int row;
    double start_us;
    double duration_us;
  };

  Total& total_of(int row);

  Stopwatch watch_;
  EventTimer events_;
  double timer_us_ = 0;
  bool logging_ = false;
  std::vector<Logged> log_;
  std::vector<Open> open_;
  std::vector<Total> totals_;
};

}  // namespace opscope
