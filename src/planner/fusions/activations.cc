// Activations that exporters write as several nodes.
#include <cmath>
#include <numbers>

#include "planner/fusions/matcher.h"

namespace opscope {
namespace {

/// From a chain that ends in erf or tanh: 0.5 * x * (1 + that), with the factors in any order.
Chain gelu_ending(const Matcher& m, const Chain& sigmoid_like, ValueId x) {
  const Chain sum = m.then_constant(sigmoid_like, "Add", 1);
  if (Chain whole = m.then_constant(m.then_with(sum, "Mul", x), "Mul", 0.5)) return whole;
  if (Chain whole = m.then_with(m.then_constant(sum, "Mul", 0.5), "Mul", x)) return whole;

  const NodeId product = m.sole_reader(sum);
  const ValueId half = m.operand_beside(product, "Mul", sum.value);
  const NodeId halving = m.sole_source(half);
  if (!m.is_near(m.operand_beside(halving, "Mul", x), 0.5)) return {};
  return m.extend(m.extend(sum, halving), product);
}

std::optional<Activation> match_gelu(const Matcher& m, ValueId x, NodeId first) {
  const auto starts = [&](std::string_view op, double constant) {
    return m.is_near(m.operand_beside(first, op, x), constant);
  };
  const Chain start = m.extend({}, first);
  if (starts("Div", std::numbers::sqrt2) || starts("Mul", 1 / std::numbers::sqrt2)) {
    if (Chain whole = gelu_ending(m, m.then(start, "Erf"), x)) return {{whole, {Unary::kGelu}}};
  }
  Chain cube;
  if (starts("Pow", 3)) cube = start;
  if (m.operand_beside(first, "Mul", x) == x) cube = m.then_with(start, "Mul", x);
  const Chain sum = m.then_with(m.then_constant(cube, "Mul", 0.044715), "Add", x);
  const Chain scaled = m.then_constant(sum, "Mul", std::sqrt(2 / std::numbers::pi));
  if (Chain whole = gelu_ending(m, m.then(scaled, "Tanh"), x)) return {{whole, {Unary::kGeluTanh}}};
  return std::nullopt;
}

std::optional<Activation> match_swish(const Matcher& m, ValueId x, NodeId first) {
  Unary function{Unary::kSwish, 1};
  if (m.is(first, "HardSigmoid")) {
    const Attributes& attrs = m.node(first).source->attrs;
    if (attrs.real("alpha") != 1.F / 6 || attrs.real("beta", 0.5F) != 0.5F) return std::nullopt;
    function = {Unary::kHardSwish};
  } else if (!m.is(first, "Sigmoid")) {
    return std::nullopt;
  }
  if (Chain whole = m.then_with(m.extend({}, first), "Mul", x)) return {{whole, function}};
  return std::nullopt;
}

}  // namespace

std::optional<Activation> match_split_activation_of(const Matcher& m, ValueId x, NodeId first) {
  if (x == kNone || !m.is_free(first) || m.stage()[x].dtype != DType::kFloat32) return std::nullopt;
  std::optional<Activation> found;
  if (m.enabled("gelu")) found = match_gelu(m, x, first);
  if (!found && m.enabled("swish")) found = match_swish(m, x, first);
  return found;
}

std::optional<Group> match_split_activation(Matcher& m, NodeId id) {
  const std::vector<ValueId>& inputs = m.node(id).inputs;
  if (inputs.size() > 2) return std::nullopt;
  for (const ValueId x : inputs) {
    if (const std::optional<Activation> found = match_split_activation_of(m, x, id)) {
      const Unary::Kind kind = found->function.kind;
      const char* name = kind == Unary::kSwish       ? "Swish"
                         : kind == Unary::kHardSwish ? "HardSwish"
                                                     : "Gelu";
      return Group{{found->function},
                   found->chain.nodes,
                   id,
                   fused::kUnary,
                   {x},
                   {found->chain.value},
                   name};
    }
  }
  return std::nullopt;
}

}  // namespace opscope
