// Working out, on the side, tensors that a run never stores.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "executor/runner.h"

namespace opscope {

/// The value of a weight or of a folded node; null for anything else.
Constant known_value(const Runner& runner, const Plan* plan, ValueId id);

struct HeldValue {
  Constant constant;  ///< If so, kernels may share what they have packed from it.
  Tensor tensor;

  /// Row-major and aligned, and not to be written to.
  Tensor value() const { return constant ? constant->dense() : tensor; }
  bool defined() const { return constant || tensor.defined(); }
  DType dtype() const { return constant ? constant->dtype : tensor.dtype(); }
  const Shape& shape() const { return constant ? constant->shape : tensor.shape(); }
};

/// A weight, or an input of the runner's graph. Empty for anything else.
inline HeldValue given_value(const Runner& runner, ValueId id) {
  if (runner.graph().values[id].producer != kNone) return {runner.program().constants[id], {}};
  return {runner.program().constants[id], runner.frame().boundary(id)};
}

/// Runs `nodes` (producers first) one by one, in memory of their own and as a replay, and returns
/// all their outputs. `input` supplies what they read from elsewhere. Nodes that only move elements
/// about may be given another dtype to move, which `moved` then names.
std::map<ValueId, Tensor> recompute(const Runner& runner, const std::vector<NodeId>& nodes,
                                    const std::function<HeldValue(ValueId)>& input,
                                    std::optional<DType> moved = {});

}  // namespace opscope
