#pragma once

#include "debug/profiling/step_source.h"
#include "debug/profiling/step_timer.h"

namespace opscope {

/// Our own executor as a source of timed steps.
class ExecutorSteps final : public StepSource {
 public:
  explicit ExecutorSteps(GraphExecutor::Impl& executor) : executor_(executor) {}

  double run_plain() override { return timed_run(nullptr); }
  Sample run_observed() override;
  void rest() override { is_cold_ = true; }
  const std::vector<StepInfo>& steps() const override { return timer_.rows(); }
  void describe(ReportHeader& header) const override { timer_.describe(executor_, header); }
  double timer_cost_us(const std::string& device) const override;
  void explain(Profile& profile, const ProfileOptions& options) override;

 private:
  double timed_run(Observer* observer);

  GraphExecutor::Impl& executor_;
  StepTimer timer_;
  bool has_run_ = false;
  bool is_cold_ = false;
};

}  // namespace opscope
