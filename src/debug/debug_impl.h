#pragma once

#include <map>
#include <memory>

#include "debug/capture/partial_run.h"
#include "debug/profiling/step_timer.h"

namespace opscope {

/// A DebugExecutor's state: an executor that can run in part, and have tensors replaced.
class DebugImpl final : public GraphExecutor::Impl {
 public:
  using Impl::Impl;

  /// Throws if a plain executor has been assigned to this one through its base class.
  static DebugImpl& of(const DebugExecutor& executor);

  PartialRun& partial_run() { return partial_run_; }

  Tensor output(int index) override;
  void trace(Timeline& timeline);

  void replace(const std::string& name, const Tensor& value);
  void use_replacements(std::map<ValueId, Tensor> next);
  const std::map<ValueId, Tensor>& replacements() const { return replaced_; }

  /// Leaves what is folded from large weights out of captures, as after a series' first call.
  bool hides_weights = false;

 private:
  void changed(const std::vector<ValueId>& ids) override;
  void installed() override;
  void running(bool done) override;

  /// The replacements that do not depend on these values.
  std::map<ValueId, Tensor> surviving(const std::vector<ValueId>& ids) const;
  void warn_if_fused(ValueId id) const;

  PartialRun partial_run_{*this};
  std::unique_ptr<StepTimer> tracer_;  // Kept, so that only one traced run describes the steps.
  std::map<ValueId, Tensor> replaced_;
  bool ran_whole_ = false;  // With these inputs and weights.
};

}  // namespace opscope
