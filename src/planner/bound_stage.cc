#include "planner/bound_stage.h"

#include <algorithm>

#include "planner/folding.h"

namespace opscope {
namespace {

/// Folding runs on reference kernels, for every new shape, so larger results are left to the run.
constexpr int64_t kLargestFolded = 1024;

}  // namespace

BoundStage::BoundStage(const Program& program, int stage, const std::vector<Operand>& inputs)
    : program_(program),
      stage_(program.stages[stage]),
      next_id_(static_cast<ValueId>(program.graph->values.size())) {
  facts_.reserve(2 * stage_.nodes.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].present) facts_[stage_.inputs[i]] = inputs[i];
  }
  std::vector<NodeId> blocked;
  for (const NodeId id : stage_.nodes) {
    if (!bind(id)) blocked.push_back(id);
  }
  drop_dead_nodes(blocked);
}

const Operand* BoundStage::find(ValueId id) const {
  if (const auto found = facts_.find(id); found != facts_.end()) return &found->second;
  const Constant& constant = program_.constants[id];
  return constant ? &(facts_[id] = operand_of(constant)) : nullptr;
}

const std::vector<NodeId>& BoundStage::readers(ValueId id) const {
  static const std::vector<NodeId> none;
  const auto found = readers_.find(id);
  return found == readers_.end() ? none : found->second;
}

OpContext BoundStage::context(NodeId id, const std::vector<ValueId>& inputs) const {
  const ResolvedNode& node = graph().nodes[id];
  OpContext op = node.context();
  op.inputs.reserve(inputs.size());
  for (const ValueId input : inputs)
    op.inputs.push_back(input == kNone ? Operand{} : (*this)[input]);
  return op;
}

ValueId BoundStage::add_constant(const Constant& constant) {
  facts_[next_id_] = operand_of(constant);
  return next_id_++;
}

void BoundStage::fold_node(NodeId id, OpContext op, const Shapes& shapes) {
  const std::vector<Constant> results = fold(graph(), id, std::move(op), shapes);
  for (std::size_t i = 0; i < results.size(); ++i)
    facts_[graph().nodes[id].outputs[i]] = operand_of(results[i]);
  folded_.push_back(id);
}

bool BoundStage::fold_if_on_weights(NodeId id) {
  const ResolvedNode& node = graph().nodes[id];
  const auto is_weight = [&](ValueId v) { return v == kNone || program_.constants[v]; };
  if (dequantizer_of(graph(), node.outputs[0]) != id ||
      !std::all_of(node.inputs.begin(), node.inputs.end(), is_weight))
    return false;
  fold_node(id, context(id), {(*this)[node.outputs[0]].shape});
  return true;
}

bool BoundStage::bind(NodeId id) {
  const ResolvedNode& node = graph().nodes[id];
  bool constant_inputs = true;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == kNone) continue;
    const Operand* input = find(node.inputs[i]);
    if (!input || (node.op->decides_shape(i) && !input->constant)) return false;
    constant_inputs &= input->constant != nullptr;
  }

  OpContext op = context(id);
  Shapes shapes = node.op->shapes ? infer_shapes(graph(), id, op) : Shapes{};
  bool folds = node.op->value != nullptr;
  if (constant_inputs && is_foldable(node)) {
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      folds |=
          program_.decides_shape[node.outputs[i]] || element_count(shapes[i]) <= kLargestFolded;
    }
  }
  // A view of a constant is one, whatever its other inputs are.
  if (node.op->acts_as_view(op) && (is_foldable(node) || node.varies_by_trip))
    folds |= node.op->views_each_input ? constant_inputs : op.inputs[0].constant != nullptr;
  if (folds) {
    fold_node(id, std::move(op), shapes);
    return true;
  }
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const ValueId output = node.outputs[i];
    facts_[output] = {true, graph().values[output].dtype, std::move(shapes[i]), {}, {}};
  }
  pending_.push_back(id);
  return true;
}

void BoundStage::drop_dead_nodes(const std::vector<NodeId>& blocked) {
  for (const ValueId output : stage_.outputs) readers_[output].push_back(kNone);
  for (const NodeId id : blocked) {
    for (const ValueId input : graph().nodes[id].inputs) readers_[input].push_back(kNone);
  }
  std::vector<NodeId> live;
  for (auto id = pending_.rbegin(); id != pending_.rend(); ++id) {
    const ResolvedNode& node = graph().nodes[*id];
    if (!node.has_side_effects && std::none_of(node.outputs.begin(), node.outputs.end(),
                                               [&](ValueId v) { return readers_.contains(v); })) {
      unused_.push_back(*id);
      continue;
    }
    live.push_back(*id);
    for (const ValueId input : node.inputs) readers_[input].push_back(*id);
  }
  pending_.assign(live.rbegin(), live.rend());
}

}  // namespace opscope
