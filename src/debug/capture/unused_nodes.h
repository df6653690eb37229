#pragma once

#include <exception>
#include <map>
#include <vector>

#include "debug/capture/partial_run.h"
#include "debug/capture/recompute.h"

namespace opscope {

/// Computes, after a run, the nodes that no output needs. Each runs once, and its results are kept
/// until their last reader has run.
class UnusedNodes {
 public:
  /// `wanted` is by value, and may also name tensors that the run does compute.
  UnusedNodes(const Runner& runner, PartialRun& partial_run, const std::vector<bool>& wanted);

  /// Keeps a copy of a tensor of the run, if one of these nodes reads it and there is room. Any
  /// other is fetched afterwards, which may take much of the run again.
  void offer(ValueId id, const HeldValue& known);

  /// Whether it gives a wanted tensor, or is an unused node that one depends on.
  bool is_needed(NodeId node) const { return needed_[node]; }

  /// To be called for each such node, producers first.
  void compute(NodeId node);

  /// An output of the latest node. Throws what computing it, or anything before it, threw.
  PartialRun::Fetched fetch(ValueId id);

 private:
  struct Result {
    HeldValue known;
    std::exception_ptr failure;
  };

  bool is_unused(NodeId node) const;
  HeldValue input(ValueId id);

  const Runner& runner_;
  PartialRun& partial_run_;
  std::vector<bool> needed_;
  std::vector<int> readers_;  // By value: how many reads are still to come.
  std::map<ValueId, Result> kept_;
  std::size_t room_ = std::size_t{64} << 20;  // In bytes, for what is offered.
  std::map<ValueId, Tensor> latest_;
  std::exception_ptr latest_failure_;
};

}  // namespace opscope
