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

/// The nodes by which k or v has each of its heads repeated: an Expand of [batch, heads, 1, keys,
/// depth], and views that join its two axes of heads. The chain's value is that Expand's input.
Chain repetition_of(const Matcher& m, ValueId value, bool transposed) {
  constexpr std::size_t kMostViews = 4;
  const BoundStage& stage = m.stage();
  std::vector<NodeId> nodes{m.sole_source(value)};
  while (nodes.size() <= kMostViews && (m.is(nodes.back(), "Reshape") || m.is(nodes.back(), "Transpose")))
    nodes.push_back(m.sole_source(m.node(nodes.back()).inputs[0]));
  if (!m.is(nodes.back(), "Expand")) return {};
  const ValueId source = m.node(nodes.back()).inputs[0];
  const Shape& all = stage[m.node(nodes.back()).outputs[0]].shape;
  if (all.size() != 5 || stage[source].shape != Shape{all[0], all[1], 1, all[3], all[4]} || stage[source].constant)
    return {};
  Strides strides = row_major(all);
  for (auto id = nodes.rbegin() + 1; id != nodes.rend(); ++id) {
    OpContext op = stage.context(*id);
    op.inputs[0].strides = strides;
    const std::optional<View> view = m.node(*id).op->view(op, {stage[m.node(*id).outputs[0]].shape}, 0);
    if (!view) return {};
    strides = view->strides;
  }
  Shape shape{all[0], all[1] * all[2], all[3], all[4]};
  Strides wanted = row_major(shape);
  if (transposed) {
    std::swap(shape[2], shape[3]);
    std::swap(wanted[2], wanted[3]);
  }
  return stage[value].shape == shape && same_strides(shape, strides, wanted) ? Chain{source, nodes} : Chain{};
}

/// Takes in the repetition of grouped heads, which would otherwise copy a whole cache.
void absorb_repetition(const Matcher& m, Group& group, const Shape& output) {
  const Chain k = repetition_of(m, group.inputs[1], true);
  const Chain v = repetition_of(m, group.inputs[2], false);
  if (!k || !v || output.size() != 4 || element_count(output) == 0) return;
  for (const int input : {1, 2}) {
    if (!std::equal(output.begin(), output.begin() + 2, m.stage()[group.inputs[input]].shape.begin())) return;
  }
  const int64_t heads = m.stage()[k.value].shape[1];
  if (heads != m.stage()[v.value].shape[1]) return;
  group.attention.repeats = output[1] / heads;
  group.inputs[1] = k.value;
  group.inputs[2] = v.value;
  for (const Chain* chain : {&k, &v}) group.nodes.insert(group.nodes.end(), chain->nodes.begin(), chain->nodes.end());
}

/// Where(IsNaN(p), 0, p), which gives a row that is wholly masked no weight at all.
Chain past_nan_guard(const Matcher& m, const Chain& weights) {
  Chain guarded = m.then(m.then(weights, "IsNaN"), "Where");
  if (!guarded) return {};
  const std::vector<ValueId>& inputs = m.node(guarded.nodes.back()).inputs;
  const bool guards = m.scalar(inputs[1]) == 0 && inputs[2] == weights.value &&
                      m.stage()[guarded.value].shape == m.stage()[weights.value].shape;
  return guards ? guarded : Chain{};
}

/// Why the kernel cannot do what the chain's last node does to the scores.
std::string_view need_of_scores(const Matcher& m, const Chain& chain) {
  const std::string& op = m.node(chain.nodes.back()).op->name;
  const bool multiplies = op == "Mul" || op == "Div";
  if (multiplies && element_count(m.stage()[chain.operand].shape) == 1)
    return "one constant scale, before the mask";
  if (op == "Add") return "one mask, which does not enlarge the scores";
  if (multiplies || op == "Where" || op == "Sub") return "a mask that is added to the scores";
  return "only a scale and a mask before the Softmax";
}

/// The chain as far as the next `op`. Element-wise ops and views on the way make it a near match.
Chain reach(const Matcher& m, Chain chain, std::string_view op) {
  constexpr int kMostBetween = 4;  // Reshape, Add, Max and Reshape is a common way to mask.
  for (int between = 0; between <= kMostBetween; ++between) {
    if (Chain whole = m.then(chain, op)) return whole;
    const NodeId stray = m.reader(
        chain, [&](NodeId id) { return m.node(id).op->elementwise || m.node(id).op->view; });
    if (stray == kNone) break;
    chain = m.extend(std::move(chain), stray);
    chain.block("needs {}, got {}",
                op == "Softmax" ? need_of_scores(m, chain) : "a MatMul right after the Softmax",
                m.node(stray).label());
  }
  return {};
}

}  // namespace

/// MatMul(q, k), any scale, any mask, Softmax, any guard against NaN, and MatMul with v.
void match_attention(Matcher& m, NodeId id) {
  const BoundStage& stage = m.stage();
  // A constant k or v is a layer's weights, which a plain product packs just once.
  const auto is_batch = [&](ValueId value) {
    return stage[value].shape.size() >= 2 && !stage[value].constant;
  };
  const ValueId q = m.node(id).inputs[0];
  const ValueId k = m.node(id).inputs[1];
  if (stage[q].shape.size() < 2 || !is_batch(k)) return;
  Group group{{}, {}, id, fused::kAttention, {q, k, kNone, kNone}, {}, "Attention"};

  Chain chain = m.extend({}, id);
  const NodeId scaling =
      m.reader(chain, [&](NodeId next) { return factor_on(m, next, chain.value).has_value(); });
  if (const std::optional<double> factor = factor_on(m, scaling, chain.value)) {
    group.attention.scale = static_cast<float>(*factor);
    chain = m.extend(chain, scaling);
  }
  if (const Chain masked = m.then_if(chain, "Add", [](ValueId) { return true; })) {
    group.inputs[3] = masked.operand;
    chain = masked;
  }
  chain = reach(m, chain, "Softmax");
  if (!chain) return;
  const AxisSplit rows = softmax_split(stage.context(chain.nodes.back()));
  if (rows.inner != 1 || rows.size != stage[chain.value].shape.back())
    chain.block("needs a Softmax over the last axis alone");
  if (const Chain guarded = past_nan_guard(m, chain)) {
    group.attention.zero_nan_rows = true;
    chain = guarded;
  }
  chain = reach(m, chain, "MatMul");
  if (!chain || !is_batch(chain.operand)) return;
  group.inputs[2] = chain.operand;
  absorb_scale(m, group, 0);
  absorb_scale(m, group, 1);
  absorb_repetition(m, group, stage[chain.value].shape);
  m.offer(std::move(group), chain);
}

}  // namespace opscope
