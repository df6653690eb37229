// Three convolutions in a row around a depthwise one, each with its epilogue already fused.
#include "planner/fusions/matcher.h"

namespace opscope {
namespace {

/// The convolution that computes a value, if it adds no residual.
std::optional<Group> convolution_giving(const Matcher& m, ValueId id) {
  const NodeId producer = m.stage().graph().values[id].producer;
  if (!m.is_pending(producer)) return std::nullopt;
  Group group = m.group_of(producer);
  const bool adds = group.op == fused::kConv && group.inputs[fused::kResidual] != kNone;
  if (adds || (group.op != "Conv" && group.op != fused::kConv)) return std::nullopt;
  return group;
}

}  // namespace

/// Starts at the last of the three.
void match_bottleneck(Matcher& m, NodeId id) {
  // Smaller tensors, of under 512 KiB, stay in the cores' own caches anyway.
  constexpr int64_t kLeastElements = 128 * 1024;
  if (m.on_device()) return;
  const std::optional<Group> middle = convolution_giving(m, m.node(id).inputs[0]);
  if (!middle || m.stage()[middle->inputs[1]].shape[1] != 1 ||
      element_count(m.stage()[middle->inputs[0]].shape) < kLeastElements)
    return;
  const std::optional<Group> first = convolution_giving(m, middle->inputs[0]);
  if (!first) return;
  Group whole{{}, {}, first->main, fused::kBottleneck, {}};
  whole.parts = {*first, *middle, m.group_of(id)};
  Chain chain{whole.parts.back().outputs[0]};
  for (const Group& part : whole.parts) {
    chain.nodes.insert(chain.nodes.end(), part.nodes.begin(), part.nodes.end());
    const std::size_t start = whole.inputs.size();
    whole.inputs.insert(whole.inputs.end(), part.inputs.begin(), part.inputs.end());
    whole.inputs.resize(start + fused::kConvInputs, kNone);
    if (start > 0) whole.inputs[start] = kNone;
  }
  if (m.rounds_factors()) chain.block("does not round to bf16 between its parts");
  m.offer(std::move(whole), chain);
}

}  // namespace opscope
