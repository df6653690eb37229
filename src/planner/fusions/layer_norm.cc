// Layer normalisation over the last axis, as exporters write it before opset 17.
#include <algorithm>

#include "graph/ops/definitions.h"
#include "planner/fusions/matcher.h"

namespace opscope {
namespace {

bool averages_rows(const Matcher& m, NodeId id) {
  if (!m.node(id).attrs().flag("keepdims")) return false;
  const std::vector<bool> reduced = reduced_axes(m.stage().context(id));
  return std::count(reduced.begin(), reduced.end(), true) == 1 && reduced.back();
}

}  // namespace

/// c = x - mean(x), then c / sqrt(mean(c * c) + epsilon) * scale, and any bias.
void match_layer_norm(Matcher& m, NodeId id) {
  const ValueId x = m.node(id).inputs[0];
  const Chain centred = m.then_from(m.extend({}, id), "Sub", x);
  Chain chain = m.then_constant(centred, "Pow", 2);
  if (!chain) chain = m.then_with(centred, "Mul", centred.value);
  chain = m.then(chain, "ReduceMean");
  if (!chain) return;
  if (!averages_rows(m, id) || !averages_rows(m, chain.nodes.back()))
    chain.block("needs means over the last axis alone, with keepdims");

  Group group{{}, {}, id, fused::kLayerNorm, {x}, {}, "LayerNormalization"};
  const auto is_scalar = [&](ValueId value) { return m.scalar(value).has_value(); };
  const auto is_row = [&](ValueId value) {
    const Shape& shape = m.stage()[value].shape;
    return shape.size() == 1 && shape[0] == m.stage()[chain.value].shape.back();
  };
  m.expect(chain, m.then_if(chain, "Add", is_scalar), "an Add of a constant epsilon");
  group.epsilon = static_cast<float>(m.scalar(chain.operand).value_or(0));
  m.expect(chain, m.then(chain, "Sqrt"), "a Sqrt");
  m.expect(chain, m.then_from(chain, "Div", centred.value), "a Div of the centred values");
  m.expect(chain, m.then_if(chain, "Mul", is_row), "a Mul by a vector of scales");
  group.inputs.push_back(chain.operand);
  if (!m.offer(std::move(group), chain)) return;

  if (const Chain biased = m.then_if({chain.value}, "Add", is_row)) {
    Group longer = m.group_of(id);
    longer.inputs.push_back(biased.operand);
    m.offer(std::move(longer), biased);
  }
}

}  // namespace opscope
