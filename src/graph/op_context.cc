#include "graph/op_context.h"

#include "graph/op_def.h"
#include "runtime/elements.h"
#include "runtime/errors.h"

namespace opscope {

namespace {

template <class T>
std::vector<T> values_of(const OpContext& op, int input) {
  const Constant& value = op.inputs[input].constant;
  if (!value) throw internal_error("the value of input {} is needed before the run", input);
  op.expect_rank(input, 0, 1);
  const bool scalar = value->shape.empty();
  std::vector<T> result(scalar ? 1 : value->shape[0]);
  for (int64_t i = 0; i < std::ssize(result); ++i)
    result[i] = load_element<T>(value->dtype, value->data, scalar ? 0 : i * value->strides[0]);
  return result;
}

}  // namespace

AttributeReader OpContext::attrs() const {
  const Op* op = definition ? definition : node->definition.get();
  if (!op) op = find_op(node->domain, node->op);
  return op ? op->attrs_of(*node) : AttributeReader(node->attrs);
}

Ints OpContext::ints(int input) const { return values_of<int64_t>(*this, input); }
std::vector<double> OpContext::reals(int input) const { return values_of<double>(*this, input); }

double OpContext::scalar(int input) const {
  expect_one_element(input);
  return load_element<double>(inputs[input].constant->dtype, inputs[input].constant->data, 0);
}

std::optional<Ints> OpContext::ints(std::string_view attribute, int input) const {
  if (has(input)) return ints(input);
  if (attrs().has(attribute)) return attrs().integers(attribute);
  return std::nullopt;
}

int OpContext::axis(int64_t fallback) const {
  return normalize_axis(attrs().integer_or("axis", fallback), rank(0));
}

void OpContext::expect_rank(int input, int at_least, int at_most) const {
  if (rank(input) >= at_least && rank(input) <= at_most) return;
  const std::string expected = at_most == kAnyRank   ? strf("{} or more", at_least)
                               : at_most == at_least ? strf("{}", at_least)
                                                     : strf("{} to {}", at_least, at_most);
  throw invalid("input '{}' has rank {}; expected {}", node->inputs[input], rank(input), expected);
}

void OpContext::expect_shape(int input, const Shape& expected) const {
  if (shape(input) == expected) return;
  throw invalid("input '{}' has shape {}; expected {}", node->inputs[input], shape(input),
                expected);
}

void OpContext::expect_one_element(int input) const {
  if (element_count(shape(input)) != 1) {
    throw invalid("input '{}' has shape {}; expected one element", node->inputs[input],
                  shape(input));
  }
}

int normalize_axis(int64_t axis, int rank) {
  if (rank == 0) throw invalid("axis {} is out of range: a scalar has no axes", axis);
  if (axis < -rank || axis >= rank) {
    throw invalid("axis {} is out of range; expected {} to {}", axis, -rank, rank - 1);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<bool> axis_mask(const Ints& axes, int rank) {
  std::vector<bool> mask(rank);
  for (const int64_t listed : axes) {
    const int axis = normalize_axis(listed, rank);
    if (mask[axis]) throw invalid("axes {} list axis {} twice; expected each once", axes, axis);
    mask[axis] = true;
  }
  return mask;
}

}  // namespace opscope
