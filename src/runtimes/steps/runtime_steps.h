#pragma once

#include <deque>

#include "runtimes/session.h"
#include "runtimes/steps/step_rows.h"

namespace opscope {

/// Another runtime as a source of timed steps. It has the model loaded twice, since a profiler is
/// switched on at loading.
class RuntimeSteps final : public StepSource {
 public:
  /// Unless it is `profiled`, it makes only plain runs, many to a command.
  RuntimeSteps(RuntimeExecutor::Impl& runtime, bool profiled);

  double run_plain() override;
  Sample run_observed() override;
  bool defers() const override { return true; }
  std::vector<std::vector<Total>> take_deferred() override;
  void rest() override;
  const std::vector<StepInfo>& steps() const override { return rows_.steps; }
  void describe(ReportHeader& header) const override;
  void explain(Profile& profile, const ProfileOptions& options) override;

 private:
  void open_profiled();
  void turn_to(Session& session);
  void drain();

  RuntimeExecutor::Impl& runtime_;
  Session plain_;
  std::unique_ptr<Session> profiled_;
  bool batches_;
  bool has_run_ = false;
  Session* active_ = nullptr;
  std::deque<double> batch_;
  std::vector<bool> is_sample_;  // For each run of the profiled session.
  KernelLog log_;
  StepRows rows_;
};

/// Adds what a profiled session has recorded, and ends it.
void read_session_profile(Session& session, KernelLog& log);

}  // namespace opscope
