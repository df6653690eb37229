// softmax(q k * scale + mask) v, as exporters write it.
#include "graph/ops/definitions.h"
#include "planner/fusions/matcher.h"

namespace opscope {
namespace {

/// What a node multiplies `value` by, if it does so with a constant.
std::optional<double> factor_on(const Matcher& m, NodeId id, ValueId value) {
  if (const std::optional<double> factor = m.scalar(m.operand_beside(id, "Mul", value)))
    return factor;
  if (const std::optional<double> divisor = m.scalar(m.operand_beside(id, "Div", value)))
    return 1 / *divisor;
  return std::nullopt;
}

/// Takes in a scaling of q or k that only this product reads.
void absorb_scale(const Matcher& m, Group& group, int input) {
  const NodeId scaling = m.sole_source(group.inputs[input]);
  if (scaling == kNone) return;
  for (const ValueId source : m.node(scaling).inputs) {
    const std::optional<double> factor =
        source == kNone ? std::nullopt : factor_on(m, scaling, source);
    if (!factor) continue;
    group.attention.scale *= static_cast<float>(*factor);
    group.inputs[input] = source;
    group.nodes.push_back(scaling);
    return;
  }
}

/// Where(IsNaN(p), 0, p), which gives a row that is wholly masked no weight at all.
Chain past_nan_guard(const Matcher& m, const Chain& weights) {
  const std::vector<NodeId>& readers = m.stage().readers(weights.value);
  if (readers.size() != 2) return {};
  for (const NodeId test : readers) {
    if (!m.is(test, "IsNaN")) continue;
    const Chain tested = m.extend(weights, test);
    const Chain guarded = m.then(tested, "Where");
    if (!guarded) continue;
    const std::vector<ValueId>& inputs = m.node(guarded.nodes.back()).inputs;
    if (m.scalar(inputs[1]) == 0 && inputs[2] == weights.value &&
        m.stage()[guarded.value].shape == m.stage()[weights.value].shape) {
      return guarded;
    }
  }
  return {};
}

}  // namespace

std::optional<Group> match_attention(Matcher& m, NodeId id) {
  if (!m.is(id, "MatMul") || !m.enabled("attention")) return std::nullopt;
  const BoundStage& stage = m.stage();
  Group group = Group::of(stage.graph(), id);
  group.inputs.resize(4, kNone);
  Chain chain = m.extend({}, id);
  const Operand& scores = stage[chain.value];
  // A constant k or v is a layer's weights, which a plain product packs just once.
  const auto is_batch = [&](ValueId value) {
    return stage[value].shape.size() >= 2 && !stage[value].constant;
  };
  if (scores.dtype != DType::kFloat32 || stage[group.inputs[0]].shape.size() < 2 ||
      !is_batch(group.inputs[1])) {
    return std::nullopt;
  }

  if (const std::optional<double> factor = factor_on(m, m.sole_reader(chain), chain.value)) {
    group.attention.scale = static_cast<float>(*factor);
    chain = m.extend(chain, m.sole_reader(chain));
  }
  group.inputs[3] = m.operand_beside(m.sole_reader(chain), "Add", chain.value);
  if (group.inputs[3] != kNone) chain = m.extend(chain, m.sole_reader(chain));
  chain = m.then(chain, "Softmax");
  if (!chain) return std::nullopt;
  const AxisSplit rows = softmax_split(stage.context(chain.nodes.back()));
  if (rows.inner != 1 || rows.size != scores.shape.back()) return std::nullopt;
  if (const Chain guarded = past_nan_guard(m, chain)) {
    group.attention.zero_nan_rows = true;
    chain = guarded;
  }
  chain = m.then(chain, "MatMul");
  if (!chain) return std::nullopt;
  group.inputs[2] = m.node(chain.nodes.back()).inputs[1];
  if (!is_batch(group.inputs[2])) return std::nullopt;

  group.nodes = chain.nodes;
  absorb_scale(m, group, 0);
  absorb_scale(m, group, 1);
  group.op = fused::kAttention;
  group.spells = "Attention";
  group.outputs = {chain.value};
  return group;
}

}  // namespace opscope
