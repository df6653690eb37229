#pragma once

#include "debug/capture/capture.h"
#include "runtimes/observation.h"

namespace opscope {

/// A runtime's tensors, and an executor whose graph puts them in order and fills their gaps.
class ObservedRun {
 public:
  explicit ObservedRun(
      RuntimeExecutor::Impl& runtime, const std::function<bool(const std::string&)>& wanted =
                                          [](const std::string&) { return true; });

  Observation& observation() { return observation_; }
  DebugImpl& executor() { return DebugImpl::of(executor_); }

  /// For `walk_tensors`, which recomputes those that it lacks.
  std::unique_ptr<TensorSource> source(bool with_unobserved_outputs = false);

  /// With those recomputed already.
  std::unique_ptr<TensorSource> whole_source();

  /// "model.onnx on ONNX Runtime 1.32.0".
  std::string description() const;

 private:
  RuntimeExecutor::Impl& runtime_;
  Observation observation_;
  DebugExecutor executor_;
};

/// Makes the diff, and then asks the runtimes for more tensors inside the group of nodes that it
/// finds. Either may be null. `graph` is that of the side that is judged.
DiffReport narrowed_diff(const std::function<DiffReport()>& diff, const ResolvedGraph& graph,
                         ObservedRun* ours, ObservedRun* theirs);

}  // namespace opscope
