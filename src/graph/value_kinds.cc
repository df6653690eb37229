#include "graph/value_kinds.h"

#include "graph/functions.h"
#include "graph/sequences.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

std::string kind_name(ValueKind kind) {
  if (kind.optional) return kind.sequence ? "an optional sequence" : "an optional";
  return kind.sequence ? "a sequence" : "a tensor";
}

bool is_called(const Op& op, std::string_view name) {
  return !op.custom && !op.compiled && op.name == name;
}

bool passes_on(const Op& op) {
  return is_called(op, "Identity") || is_called(op, kFunctionResults);
}

ValueKinds either_branch(const ValueKinds& first, const ValueKinds& second) {
  ValueKinds kinds = first;
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    kinds[i].optional |= second[i].optional;
    if (first[i].sequence == second[i].sequence) continue;
    throw invalid("else_branch gives {} as output {}; expected {}, like then_branch",
                  kind_name(second[i]), i, kind_name(first[i]));
  }
  return kinds;
}

/// Only what a Loop carries may be other than a tensor. It may turn optional, or stop being so.
void check_body_kinds(const Op& op, const ValueKinds& inputs, const ValueKinds& outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const bool carried = is_called(op, "Loop") && i > 0 && i + 1 < inputs.size();
    const ValueKind expected =
        carried ? ValueKind{inputs[i + 1].sequence, outputs[i].optional} : ValueKind{};
    if (outputs[i] == expected) continue;
    throw invalid("the body gives {} as output {}; expected {}", kind_name(outputs[i]), i,
                  kind_name(expected));
  }
}

}  // namespace

void check_input_kinds(const Op& op, const Node& node, const ValueKinds& inputs) {
  for (std::size_t i = 0; i < inputs.size() && !passes_on(op); ++i) {
    const std::string& type = parameter_at(op.input_list, i).type;
    const ValueKind expected{.sequence = type == "sequence"};
    if (type == "value" || inputs[i] == expected) continue;
    throw invalid("input '{}' is {}; expected {}", node.inputs[i], kind_name(inputs[i]),
                  kind_name(expected));
  }
}

ValueKinds infer_kinds(const Op& op, const Node& node, const ValueKinds& inputs,
                       const std::vector<ValueKinds>& bodies, std::size_t output_count) {
  if (is_called(op, "If")) return either_branch(bodies[0], bodies[1]);
  if (!bodies.empty()) check_body_kinds(op, inputs, bodies[0]);
  if (is_called(op, "Loop")) return {bodies[0].begin() + 1, bodies[0].end()};
  if (is_called(op, "OptionalGetElement")) return {{.sequence = inputs[0].sequence}};
  if (is_called(op, "Optional")) {
    const bool filled = !inputs.empty() && !node.inputs[0].empty();
    return {
        {(filled ? inputs[0] : parse_type(op.attrs_of(node).text("type")).first).sequence, true}};
  }
  ValueKinds kinds = passes_on(op) ? inputs : ValueKinds{};
  for (std::size_t i = kinds.size(); i < output_count; ++i)
    kinds.push_back({.sequence = parameter_at(op.output_list, i).type == "sequence"});
  return kinds;
}

ValueKind body_input_kind(const Op& op, const ValueKinds& inputs, const Graph& body,
                          std::size_t index) {
  if (!is_called(op, "Loop") || index < 2) return {};
  return {inputs[index].sequence, inputs[index].optional || body.inputs[index].kind.optional};
}

const Op* op_for_kinds(const Op* op, const ValueKinds& inputs) {
  if (!is_called(*op, "Identity") || !inputs[0].sequence) return op;
  static const Op both_tensors = [&] {
    Op identity = *find_op("opscope", std::string(kFunctionResults));
    identity.name = op->name;
    identity.domain = op->domain;
    return identity;
  }();
  return &both_tensors;
}

}  // namespace opscope
