#include "planner/fusion.h"

#include <algorithm>

#include "planner/fusions/matcher.h"

namespace opscope {

Group Group::of(const ResolvedGraph& graph, NodeId id) {
  const ResolvedNode& node = graph.nodes[id];
  return {{}, {id}, id, node.op->qualified_name(), node.inputs, node.outputs};
}

const std::vector<std::string>& fusion_names() {
  static const std::vector<std::string> names{"batch_norm", "bias",  "residual",   "activation",
                                              "gelu",       "swish", "layer_norm", "attention",
                                              "bottleneck", "chain", "int8",       "log_softmax"};
  return names;
}

std::vector<Group> fuse(BoundStage& stage, const Target& target) {
  Matcher matcher(stage, target);
  std::unordered_map<NodeId, int> position;
  for (const NodeId id : stage.pending()) position.emplace(id, position.size());

  // A group runs in its last node's place, by when all its inputs exist. An earlier pattern has the
  // first pick of the nodes.
  std::unordered_map<NodeId, Group> ending_at;
  for (const auto pattern : {match_integer_op, match_attention, match_layer_norm, match_log_softmax,
                             match_product, match_split_activation, match_chain}) {
    for (const NodeId id : stage.pending()) {
      if (!target.options().fuse || !matcher.start_at(id)) continue;
      std::optional<Group> group = pattern(matcher, id);
      if (!group) continue;
      std::vector<NodeId>& nodes = group->nodes;
      std::sort(nodes.begin(), nodes.end(),
                [&](NodeId a, NodeId b) { return position[a] < position[b]; });
      matcher.claim(nodes);
      const NodeId last = nodes.back();
      ending_at.emplace(last, std::move(*group));
    }
  }

  std::vector<Group> groups;
  for (const NodeId id : stage.pending()) {
    if (!matcher.is_claimed(id)) {
      groups.push_back(Group::of(stage.graph(), id));
    } else if (const auto fused = ending_at.find(id); fused != ending_at.end()) {
      groups.push_back(std::move(fused->second));
    }
  }
  absorb_dequantizers(stage, groups);
  join_bottlenecks(stage, target, groups);
  return groups;
}

}  // namespace opscope
