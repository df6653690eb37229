#include "planner/fusion.h"

#include <algorithm>
#include <map>

#include "planner/fusions/matcher.h"

namespace opscope {

Pattern match_int8, match_attention, match_layer_norm, match_log_softmax, match_bias,
    match_batch_norm, match_residual, match_activation, match_chain, match_bottleneck,
    match_activated_norm, match_blocks, match_gated, match_siblings;
ActivationPattern find_gelu, find_swish;

const std::vector<Fusion>& fusion_table() {
  static const std::vector<std::string_view> products{"Conv", "MatMul", "Gemm", "MatMulNBits"};
  static const std::vector<Fusion> table{
      {.name = "int8", .match = match_int8, .results = kAnyType},
      {.name = "blocks", .starts = {"MatMul"}, .match = match_blocks},
      {.name = "attention", .starts = {"MatMul", "MultiHeadAttention"}, .match = match_attention},
      {.name = "layer_norm", .starts = {"ReduceMean"}, .match = match_layer_norm},
      {.name = "log_softmax",
       .starts = {"ReduceMax"},
       .match = match_log_softmax,
       .results = kFloats},
      {.name = "bias", .starts = products, .match = match_bias, .is_epilogue = true},
      {.name = "batch_norm", .starts = products, .match = match_batch_norm, .is_epilogue = true},
      {.name = "residual", .starts = products, .match = match_residual, .is_epilogue = true},
      {.name = "activation", .starts = products, .match = match_activation, .is_epilogue = true},
      {.name = "gated", .starts = {"MatMul", "MatMulNBits"}, .match = match_gated},
      {.name = "siblings", .starts = {"MatMul", "MatMulNBits"}, .match = match_siblings},
      {.name = "norm_activation", .starts = {"BatchNormalization"}, .match = match_activated_norm},
      {.name = "gelu", .starts = {"Div", "Mul", "Pow"}, .find_activation = find_gelu},
      {.name = "swish", .starts = {"Sigmoid", "HardSigmoid"}, .find_activation = find_swish},
      {.name = "chain", .match = match_chain},
      {.name = "bottleneck", .starts = {"Conv"}, .match = match_bottleneck},
  };
  return table;
}

namespace {

/// Moves a node that all its readers bypass into the first of them.
void absorb_bypassed(const BoundStage& stage, std::vector<Group>& groups) {
  std::map<NodeId, std::vector<Group*>> bypassers;
  for (Group& group : groups) {
    for (const NodeId id : group.bypassed) bypassers[id].push_back(&group);
    std::vector<NodeId>& own = group.bypassed;
    own.erase(std::unique(own.begin(), own.end()), own.end());
  }
  for (Group& group : groups) {
    const auto found = bypassers.find(group.main);
    if (found == bypassers.end() || found->second.size() != stage.readers(group.outputs[0]).size())
      continue;
    Group& first = *found->second[0];
    std::erase(first.bypassed, group.main);
    first.nodes.insert(first.nodes.begin(), group.main);
    group.nodes.clear();
  }
  std::erase_if(groups, [](const Group& group) { return group.nodes.empty(); });
}

}  // namespace

Group Group::of(const ResolvedGraph& graph, NodeId id) {
  const ResolvedNode& node = graph.nodes[id];
  return {{}, {id}, id, node.op->qualified_name(), node.inputs, node.outputs};
}

std::vector<std::string> fusion_names() {
  std::vector<std::string> names;
  for (const Fusion& fusion : fusion_table()) names.emplace_back(fusion.name);
  return names;
}

std::vector<Group> fuse(BoundStage& stage, const Target& target) {
  Matcher matcher(stage, target);
  if (target.options().fuse && target.options().kernels == Kernels::kFast) {
    for (const Fusion& fusion : fusion_table()) matcher.apply_everywhere(fusion);
  }
  std::vector<Group> groups = std::move(matcher).groups();
  absorb_bypassed(stage, groups);
  return groups;
}

}  // namespace opscope
