// Element-wise ops in a row. On a device each launch costs more than such an op's arithmetic.
#include "kernels/elementwise.h"
#include "planner/fusions/matcher.h"

namespace opscope {
namespace {

/// Appends a node that works on `value`, if it is element-wise and there is room.
bool append(const Matcher& m, Group& group, NodeId id, ValueId value) {
  if (!m.is_free(id) || group.chain.size() == kMaxChainLinks) return false;
  const ResolvedNode& node = m.node(id);
  const DType dtype = m.stage()[value].dtype;
  if (node.inputs.empty() || !is_float(dtype) || dtype == DType::kFloat64 || is_small(dtype) ||
      m.stage()[node.outputs[0]].shape != m.stage()[value].shape) {
    return false;
  }
  Link link;
  const std::optional<Binary> binary = binary_of(node.op->name);
  if (binary && node.inputs.size() == 2 && group.inputs.size() < kMaxChainInputs) {
    link = {.binary = *binary,
            .operand = static_cast<int>(group.inputs.size()),
            .swapped = node.inputs[0] != value};
    group.inputs.push_back(m.other_input(id, value));
  } else if (const std::optional<Unary> unary = unary_of(node.op->name, m.stage().context(id));
             unary && node.inputs[0] == value) {
    link.unary = *unary;
  } else {
    return false;
  }
  group.chain.push_back(link);
  group.nodes.push_back(id);
  group.outputs = node.outputs;
  return true;
}

}  // namespace

void match_chain(Matcher& m, NodeId id) {
  if (!m.on_device()) return;
  for (const ValueId first : m.node(id).inputs) {
    Group group{{}, {}, id, fused::kChain, {first}};
    if (first == kNone || !append(m, group, id, first)) continue;
    while (append(m, group, m.sole_reader(group.outputs[0]), group.outputs[0])) {
    }
    if (group.nodes.size() > 1) m.offer(group, {group.outputs[0], group.nodes});
    return;
  }
}

}  // namespace opscope
