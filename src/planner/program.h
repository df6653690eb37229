// Compiling: the work on a graph that does not depend on its input shapes.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "graph/resolved.h"

namespace opscope {

/// Nodes that can be planned together. Most graphs are one stage; another begins wherever a shape
/// depends on values that the run computes.
struct Stage {
  std::vector<NodeId> nodes;     ///< Producers first.
  std::vector<ValueId> inputs;   ///< Graph inputs, and outputs of earlier stages.
  std::vector<ValueId> outputs;  ///< What later stages or the caller read.
};

/// Immutable, and shared by executors.
struct Program {
  static constexpr int kFolded = -1;
  static constexpr int kUnused = -2;

  std::shared_ptr<const ResolvedGraph> graph;
  std::vector<Constant> constants;  ///< By value: weights, and what was folded from them.

  /// By value: its contents, and not just its shape, decide some shape. Such a value is either
  /// folded when binding, or is a stage's input and so part of its plan's key.
  std::vector<bool> decides_shape;

  std::vector<int> stage_of;  ///< By node: an index into `stages`, kFolded or kUnused.
  std::vector<Stage> stages;  ///< At least one.
  std::map<NodeId, std::vector<std::shared_ptr<const Program>>> subprograms;
};

using Overlay = std::map<ValueId, Constant>;

/// `overlay` replaces weights, or gives inputs constant values.
std::shared_ptr<const Program> compile(std::shared_ptr<const ResolvedGraph> graph,
                                       const Overlay& overlay = {});

}  // namespace opscope
