#include "planner/fusions/matcher.h"

#include <algorithm>
#include <cmath>

#include "runtime/elements.h"

namespace opscope {

bool Matcher::start_at(NodeId id) {
  on_device_ = target_.wants_device(node(id));
  return is_free(id);
}

bool Matcher::is_free(NodeId id) const {
  if (id == kNone || is_claimed(id)) return false;
  const ResolvedNode& candidate = node(id);
  return candidate.op->domain.empty() && !candidate.op->custom && candidate.op->shapes &&
         candidate.outputs.size() == 1 && target_.wants_device(candidate) == on_device_;
}

NodeId Matcher::sole_reader(const Chain& chain) const {
  if (!chain) return kNone;
  const std::vector<NodeId>& readers = stage_.readers(chain.value);
  return readers.size() == 1 && is_free(readers[0]) ? readers[0] : kNone;
}

NodeId Matcher::sole_source(ValueId id) const {
  if (id == kNone || stage_[id].constant || stage_.readers(id).size() != 1) return kNone;
  const NodeId producer = stage_.graph().values[id].producer;
  return is_free(producer) && is_in_stage(producer) ? producer : kNone;
}

ValueId Matcher::other_input(NodeId id, ValueId known) const {
  const std::vector<ValueId>& inputs = node(id).inputs;
  if (inputs.size() != 2) return kNone;
  return inputs[0] == known ? inputs[1] : inputs[1] == known ? inputs[0] : kNone;
}

std::optional<double> Matcher::scalar(ValueId id) const {
  if (id == kNone) return std::nullopt;
  const Constant& constant = stage_[id].constant;
  if (!constant || element_count(constant->shape) != 1) return std::nullopt;
  return load_element<double>(constant->dtype, constant->data, 0);
}

bool Matcher::is_near(ValueId id, double expected) const {
  return std::abs(scalar(id).value_or(NAN) - expected) <= 1e-6 * std::abs(expected);
}

Chain Matcher::extend(Chain chain, NodeId id) const {
  chain.nodes.push_back(id);
  chain.value = node(id).outputs[0];
  return chain;
}

ValueId Matcher::operand_beside(NodeId id, std::string_view op, ValueId value) const {
  if (!is(id, op) || (op != "Add" && op != "Mul" && node(id).inputs[0] != value)) return kNone;
  // An operand that broadcasts the value to a larger shape is not part of any pattern.
  if (stage_[node(id).outputs[0]].shape != stage_[value].shape) return kNone;
  return other_input(id, value);
}

Chain Matcher::then(const Chain& chain, std::string_view op) const {
  const NodeId next = sole_reader(chain);
  return is(next, op) && node(next).inputs[0] == chain.value ? extend(chain, next) : Chain{};
}

Chain Matcher::then_constant(const Chain& chain, std::string_view op, double constant) const {
  const NodeId next = sole_reader(chain);
  return is_near(operand_beside(next, op, chain.value), constant) ? extend(chain, next) : Chain{};
}

Chain Matcher::then_with(const Chain& chain, std::string_view op, ValueId other) const {
  const NodeId next = sole_reader(chain);
  return other != kNone && operand_beside(next, op, chain.value) == other ? extend(chain, next)
                                                                          : Chain{};
}

bool Matcher::only_readers(ValueId id, const std::vector<NodeId>& nodes) const {
  const std::vector<NodeId>& readers = stage_.readers(id);
  return std::all_of(readers.begin(), readers.end(), [&](NodeId reader) {
    return std::find(nodes.begin(), nodes.end(), reader) != nodes.end();
  });
}

}  // namespace opscope
