#pragma once

#include <vector>

#include "opscope/debug_executor.h"

namespace opscope {

/// Something that runs a model and times its steps. Benchmarks, profiles and comparisons need
/// nothing else, so another runtime can stand where our executor does.
class StepSource {
 public:
  struct Total {
    double us = 0;  ///< Without that of the steps nested in it.
    int64_t calls = 0;
  };

  struct Sample {
    double us = 0;
    double timer_us = 0;  ///< What has been left out of the steps as the timer's own cost.
    std::vector<Total> steps;
  };

  virtual ~StepSource() = default;

  /// The microseconds of one run. Neither kind has side effects.
  virtual double run_plain() = 0;
  virtual Sample run_observed() = 0;

  /// Whether its samples come without their steps, which `take_deferred` then gives: those of each
  /// observed run so far, once.
  virtual bool defers() const { return false; }
  virtual std::vector<std::vector<Total>> take_deferred() { return {}; }

  /// Lets its threads fall asleep, for another process's turn. Its next sample is warm again.
  virtual void rest() {}

  /// The steps so far, in execution order. One keeps its place once it has run.
  virtual const std::vector<StepInfo>& steps() const = 0;

  /// Fills in the model, the settings, the memory, and the nodes that are in no step.
  virtual void describe(ReportHeader& header) const = 0;

  /// For each call of a step on that device.
  virtual double timer_cost_us(const std::string& /*device*/) const { return 0; }

  /// Adds to a profile what it can tell beyond the times, such as a timeline and ceilings.
  virtual void explain(Profile& /*profile*/, const ProfileOptions& /*options*/) {}
};

/// `least_runs` applies unless the options give a number.
BenchReport time_whole_runs(StepSource& source, const BenchOptions& options, int least_runs = 10);

void check_profile_options(const ProfileOptions& options);
Profile profile_steps(StepSource& source, const ProfileOptions& options);

/// Runs the two by turns. `warmed_up` is called once both have been.
Comparison compare_steps(StepSource& before, StepSource& after, const CompareOptions& options,
                         const std::function<void()>& warmed_up = {});

}  // namespace opscope
