#pragma once

#include <string>
#include <vector>

#include "planner/bound_stage.h"
#include "planner/target.h"

namespace opscope {

/// What one kernel is asked to compute: a node, or several fused ones.
struct Group : Fused {
  std::vector<NodeId> nodes;  ///< Producers first.
  NodeId main = kNone;        ///< The node that names the step, and whose attributes apply.
  std::string op;             ///< The node's own, or one of `fused::`.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs{};

  std::string spells{};  ///< The one op that the nodes amount to, if there is one.

  std::vector<Group> parts{};  ///< The groups that it joins, which can also run one by one.
  /// DequantizeLinear nodes that it reads past, and that belong to another group.
  std::vector<NodeId> bypassed{};

  std::string fusion{};  ///< The name of the fusion that made it.
  /// "activation: 't' is also an output", for each fusion that nearly took more nodes into it.
  std::vector<std::string> near_misses{};

  static Group of(const ResolvedGraph& graph, NodeId id);
};

/// The stage's pending nodes in groups, in an order that can run.
std::vector<Group> fuse(BoundStage& stage, const Target& target);

/// What `disabled_fusions` may hold.
std::vector<std::string> fusion_names();

}  // namespace opscope
