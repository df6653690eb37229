// softmax(q k * scale + mask) v, as exporters write it.
#include <algorithm>
#include <cmath>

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
/// depth], and views that leave it as [batch, all heads, keys, depth] with its axes in this order.
/// The last two of those may be joined. The chain's value is that Expand's input.
Chain repetition_of(const Matcher& m, ValueId value, const std::array<int, 4>& order) {
  constexpr std::size_t kMostViews = 4;
  const BoundStage& stage = m.stage();
  std::vector<NodeId> nodes{m.sole_source(value)};
  while (nodes.size() <= kMostViews &&
         (m.is(nodes.back(), "Reshape") || m.is(nodes.back(), "Transpose")))
    nodes.push_back(m.sole_source(m.node(nodes.back()).inputs[0]));
  if (!m.is(nodes.back(), "Expand")) return {};
  const ValueId source = m.node(nodes.back()).inputs[0];
  const Shape& all = stage[m.node(nodes.back()).outputs[0]].shape;
  if (all.size() != 5 || stage[source].shape != Shape{all[0], all[1], 1, all[3], all[4]} ||
      stage[source].constant)
    return {};
  const Shape heads{all[0], all[1] * all[2], all[3], all[4]};
  Layout wanted;
  for (const int axis : order) {
    wanted.shape.push_back(heads[axis]);
    wanted.strides.push_back(row_major(heads)[axis]);
  }
  const bool joins = stage[value].shape ==
                     Shape{wanted.shape[0], wanted.shape[1], wanted.shape[2] * wanted.shape[3]};
  if (joins && !m.is(nodes[0], "Reshape")) return {};
  Layout found{all, row_major(all)};
  for (auto id = nodes.rbegin() + 1; id + (joins ? 1 : 0) != nodes.rend(); ++id) {
    OpContext op = stage.context(*id);
    op.inputs[0].strides = found.strides;
    found.shape = stage[m.node(*id).outputs[0]].shape;
    const std::optional<View> view = m.node(*id).op->view(op, {found.shape}, 0);
    if (!view) return {};
    found.strides = view->strides;
  }
  return found.shape == wanted.shape && same_strides(found.shape, found.strides, wanted.strides)
             ? Chain{source, nodes}
             : Chain{};
}

/// Takes in the repetition of grouped heads, which would otherwise copy a whole cache.
bool absorb_repetition(const Matcher& m, Group& group, int64_t batch, int64_t heads) {
  const bool joins = group.attention.joins_heads;
  const Chain k =
      repetition_of(m, group.inputs[1], joins ? std::array{0, 2, 1, 3} : std::array{0, 1, 3, 2});
  const Chain v =
      repetition_of(m, group.inputs[2], joins ? std::array{0, 2, 1, 3} : std::array{0, 1, 2, 3});
  if (!k || !v || m.stage()[k.value].shape[1] != m.stage()[v.value].shape[1]) return false;
  for (const Chain* chain : {&k, &v}) {
    const Shape& all = m.stage()[m.node(chain->nodes.back()).outputs[0]].shape;
    if (element_count(all) == 0 || all[0] != batch || all[1] * all[2] != heads) return false;
  }
  group.attention.repeats = heads / m.stage()[k.value].shape[1];
  group.inputs[1] = k.value;
  group.inputs[2] = v.value;
  for (const Chain* chain : {&k, &v})
    group.nodes.insert(group.nodes.end(), chain->nodes.begin(), chain->nodes.end());
  return true;
}

/// A MultiHeadAttention with nothing but q, k, v and a bias, whose k and v are repeated.
void match_repeated_heads(Matcher& m, NodeId id) {
  constexpr std::size_t kBias = 5;
  const ResolvedNode& node = m.node(id);
  std::vector<ValueId> inputs = node.inputs;
  inputs.resize(std::max(inputs.size(), kBias + 1), kNone);
  const ValueId bias = std::exchange(inputs[kBias], kNone);
  const Shape& q = m.stage()[inputs[0]].shape;
  if (std::ranges::count(inputs, kNone) + 3 != std::ssize(inputs) || inputs[1] == kNone ||
      inputs[2] == kNone || q.size() != 3 || (node.attrs().flag("unidirectional") && q[1] > 1))
    return;
  const int64_t heads = node.attrs().integer("num_heads");
  const float scale = node.attrs().real_or("scale", 0);
  Group group{{}, {}, id, fused::kAttention, {inputs[0], inputs[1], inputs[2], bias}};
  group.attention = {.scale = scale != 0
                                  ? scale
                                  : static_cast<float>(1 / std::sqrt(static_cast<double>(q[2]) /
                                                                     static_cast<double>(heads))),
                     .joins_heads = true};
  if (absorb_repetition(m, group, q[0], heads)) m.offer(std::move(group), m.extend({}, id));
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

/// As a Cast to float32 around a Softmax does, in a float32 model.
bool changes_nothing(const Matcher& m, NodeId id) {
  return (m.is(id, "Cast") || m.is(id, "Identity")) &&
         m.node(id).op->acts_as_view(m.stage().context(id));
}

/// The chain as far as the next `op`. Other element-wise ops and views on the way make it a near
/// match.
Chain reach(const Matcher& m, Chain chain, std::string_view op) {
  constexpr int kMostBetween = 4;  // Reshape, Add, Max and Reshape is a common way to mask.
  for (int between = 0; between <= kMostBetween; ++between) {
    if (Chain whole = m.then(chain, op)) return whole;
    const NodeId stray = m.reader(
        chain, [&](NodeId id) { return m.node(id).op->elementwise || m.node(id).op->view; });
    if (stray == kNone) break;
    chain = m.extend(std::move(chain), stray);
    if (changes_nothing(m, stray)) continue;
    chain.block("needs {}, got {}",
                op == "Softmax" ? need_of_scores(m, chain) : "a MatMul right after the Softmax",
                m.node(stray).label());
  }
  return {};
}

}  // namespace

/// MatMul(q, k), any scale, any mask, Softmax, any guard against NaN, and MatMul with v.
void match_attention(Matcher& m, NodeId id) {
  if (m.node(id).op->name != "MatMul") return match_repeated_heads(m, id);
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
  if (const Shape& output = stage[chain.value].shape; output.size() == 4)
    absorb_repetition(m, group, output[0], output[1]);
  m.offer(std::move(group), chain);
}

}  // namespace opscope
