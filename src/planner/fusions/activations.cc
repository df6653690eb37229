// Activations that exporters write as several nodes, and those that follow a norm.
#include <cmath>
#include <numbers>

#include "kernels/batch_norm.h"
#include "kernels/elementwise.h"
#include "planner/fusions/matcher.h"

namespace opscope {
namespace {

/// From a chain that ends in 1 + erf or 1 + tanh: 0.5 * x * that, with the factors in any order.
Chain times_half_of(const Matcher& m, const Chain& sum, ValueId x) {
  if (Chain whole = m.then_constant(m.then_with(sum, "Mul", x), "Mul", 0.5)) return whole;
  if (Chain whole = m.then_with(m.then_constant(sum, "Mul", 0.5), "Mul", x)) return whole;
  Chain half;
  Chain whole = m.then_if(sum, "Mul", [&](ValueId factor) {
    half = m.extend_by_constant({x}, m.sole_source(factor), "Mul", 0.5);
    return half && half.obstacle.empty();
  });
  if (whole) whole.nodes.push_back(half.nodes[0]);
  return whole;
}

}  // namespace

/// 0.5 x (1 + erf(x / sqrt(2))), or 0.5 x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))).
SplitActivation find_gelu(const Matcher& m, ValueId x, NodeId start) {
  Chain chain = m.extend_by_constant({x}, start, "Div", std::numbers::sqrt2);
  if (!chain) chain = m.extend_by_constant({x}, start, "Mul", 1 / std::numbers::sqrt2);
  chain = m.then(chain, "Erf");
  const Unary function{chain ? Unary::kGelu : Unary::kGeluTanh};
  if (!chain) {
    const Chain cube = m.operand_beside(start, "Mul", x) == x
                           ? m.then_with(m.extend({}, start), "Mul", x)
                           : m.extend_by_constant({x}, start, "Pow", 3);
    chain = m.then_with(m.then_constant(cube, "Mul", 0.044715), "Add", x);
    if (!chain) return {};
    const double scale = std::sqrt(2 / std::numbers::pi);
    m.expect(chain, m.then_constant(chain, "Mul", scale), "a Mul by sqrt(2 / pi)");
    m.expect(chain, m.then(chain, "Tanh"), "a Tanh");
  }
  m.expect(chain, m.then_constant(chain, "Add", 1), "an Add of 1");
  m.expect(chain, times_half_of(m, chain, x), "a Mul by the input and one by 0.5");
  return {std::move(chain), function, "Gelu"};
}

/// x sigmoid(x), or x hard_sigmoid(x).
SplitActivation find_swish(const Matcher& m, ValueId x, NodeId start) {
  const bool hard = m.is(start, "HardSigmoid");
  if (!hard && !m.is(start, "Sigmoid")) return {};
  Chain chain = m.then_with(m.extend({}, start), "Mul", x);
  if (!hard) return {std::move(chain), {Unary::kSwish, 1}, "Swish"};
  const AttributeReader attrs = m.node(start).attrs();
  const float alpha = attrs.real("alpha");
  const float beta = attrs.real("beta");
  if (alpha != 1.F / 6 || beta != 0.5F)
    chain.block("needs a HardSigmoid with alpha 1/6 and beta 0.5, got {} and {}", alpha, beta);
  return {std::move(chain), {Unary::kHardSwish}, "HardSwish"};
}

/// A batch norm that no convolution has taken, as in DenseNet, and then Relu or the like.
void match_activated_norm(Matcher& m, NodeId id) {
  const Chain norm = m.extend({}, id);
  const NodeId next = m.sole_reader(norm.value);
  if (next == kNone || !batch_norm_affine(m.stage().context(id), nullptr)) return;
  const std::optional<Unary> function = unary_of(m.node(next).op->name, m.stage().context(next));
  if (!function) return;
  m.offer({{*function}, {}, id, fused::kBatchNorm, m.node(id).inputs}, m.extend(norm, next));
}

}  // namespace opscope
