// x - max(x) - log(sum(exp(x - max(x)))), as JAX and ONNX's own function write it.
#include "kernels/log_softmax.h"

#include "graph/ops/definitions.h"
#include "planner/fusions/matcher.h"

namespace opscope {

void match_log_softmax(Matcher& m, NodeId id) {
  const ValueId x = m.node(id).inputs[0];
  const Chain shifted = m.then_from(m.extend({}, id), "Sub", x);
  const Chain summed = m.then(m.then(shifted, "Exp"), "ReduceSum");
  Chain chain = m.then_from(m.then(summed, "Log"), "Sub", shifted.value);
  if (!chain) return;
  const NodeId sum = summed.nodes.back();
  const auto keeps_axes = [&](NodeId node) { return m.node(node).attrs().flag("keepdims"); };
  if (!keeps_axes(id) || !keeps_axes(sum) ||
      reduced_axes(m.stage().context(id)) != reduced_axes(m.stage().context(sum))) {
    chain.block("needs ReduceMax and ReduceSum over the same axes, with keepdims");
  }
  if (m.on_device()) chain.block("runs only on the CPU");
  Group group{{}, {}, sum, fused::kLogSoftmax, m.node(sum).inputs, {}, "LogSoftmax"};
  group.inputs[0] = x;
  m.offer(std::move(group), chain);
}

}  // namespace opscope
