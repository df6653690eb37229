// x - max(x) - log(sum(exp(x - max(x)))), as JAX and ONNX's own function write it.
#include "kernels/log_softmax.h"

#include "graph/ops/definitions.h"
#include "planner/fusions/matcher.h"

namespace opscope {

std::optional<Group> match_log_softmax(Matcher& m, NodeId id) {
  if (!m.is(id, "ReduceMax") || !m.enabled("log_softmax") || m.on_device()) return std::nullopt;
  const BoundStage& stage = m.stage();
  const ValueId x = m.node(id).inputs[0];
  const Chain largest = m.extend({}, id);
  const NodeId shifting = m.sole_reader(largest);
  if (m.operand_beside(shifting, "Sub", x) != largest.value) return std::nullopt;
  const Chain shifted = m.extend(largest, shifting);
  for (const NodeId power : stage.readers(shifted.value)) {
    if (!m.is(power, "Exp")) continue;
    const Chain powers = m.extend(shifted, power);
    const NodeId sum = m.sole_reader(powers);
    if (!m.is(sum, "ReduceSum")) break;
    const auto keeps_axes = [&](NodeId node) {
      return m.node(node).source->attrs.flag("keepdims", true);
    };
    if (!keeps_axes(id) || !keeps_axes(sum) ||
        reduced_axes(stage.context(id)) != reduced_axes(stage.context(sum))) {
      break;
    }
    const Chain logarithm = m.then(m.extend(powers, sum), "Log");
    const NodeId last = m.sole_reader(logarithm);
    if (!logarithm || m.operand_beside(last, "Sub", shifted.value) != logarithm.value) break;
    const Chain chain = m.extend(logarithm, last);
    if (!m.only_readers(shifted.value, chain.nodes)) break;
    Group group{{}, chain.nodes, sum, fused::kLogSoftmax, m.node(sum).inputs, {chain.value}};
    group.inputs[0] = x;
    group.spells = "LogSoftmax";
    return group;
  }
  return std::nullopt;
}

}  // namespace opscope
