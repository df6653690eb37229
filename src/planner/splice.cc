#include <set>

#include "graph/ops/definitions.h"
#include "planner/composite.h"
#include "planner/planner.h"
#include "runtime/errors.h"

namespace opscope {

/// A composite op that has no kernel of its own: a step that stands for the node and does
/// nothing, and then the steps of its inner graph, which read and write the plan's own slots.
void Planner::splice(const Group& group, Reasons declined) {
  const KernelRequest request = request_for(group, kHost);
  const Expansion expansion = expand_composite(request);
  Overlay constants;
  for (const auto& [id, position] : expansion.inputs) {
    if (const Constant& value = request.inputs[position].constant) constants[id] = value;
  }
  const auto index = static_cast<int>(plan_.splices.size());
  Splice& splice = plan_.splices.emplace_back();
  splice.graph = expansion.graph;
  splice.positions = expansion.inputs;
  splice.program = compile(expansion.graph, constants);
  splice.node = splice_ == kNone ? group.main : plan_.splices[splice_].node;
  splice.opener = static_cast<int>(plan_.steps.size());
  if (splice.program->stages.size() > 1)
    throw internal_error("a composite op has a shape that depends on values");

  Step opener = step_for(group, preferred_side(group));
  opener.run = [](const KernelArgs&) {};
  opener.opens = index;
  opener.declined = std::move(declined);
  plan_.steps.push_back(std::move(opener));
  for (const ValueId id : group.inputs) {
    if (id != kNone) splice.inputs.push_back(placement_.any_slot(id));
  }

  const std::vector<ValueId>& inputs = splice.program->stages[0].inputs;
  std::vector<Operand> key;
  key.reserve(inputs.size());
  for (const ValueId id : inputs) key.push_back(request.inputs[expansion.inputs.at(id)]);
  BoundStage stage(*splice.program, 0, key);
  Planner inner(plan_, index, stage, target_);
  for (const ValueId id : inputs)
    inner.placement_.borrow(id, placement_, group.inputs[expansion.inputs.at(id)]);
  inner.add_steps(splice);
  for (std::size_t i = 0; i < group.outputs.size(); ++i) {
    const ValueId id = group.outputs[i];
    // Emulation rounds in place, which must wait until the other parts have read the tensor.
    const bool rounds = graph_.rounds_to && stage_[id].dtype == DType::kFloat32;
    splice.outputs.push_back(
        placement_.adopt(id, inner.placement_, expansion.graph->outputs[i], rounds));
    if (rounds) round_result(plan_.steps.back(), 0);
  }
  close(splice, index);
  if (request.resolved->op->domain == kTfliteDomain && splice.end == splice.opener + 2)
    absorb_only_part(splice);
}

/// So that a layer of a .tflite file is one step, as its user knows it.
void Planner::absorb_only_part(Splice& splice) {
  Step part = std::move(plan_.steps.back());
  plan_.steps.pop_back();
  Step& whole = plan_.steps.back();
  part.main = part.costliest = whole.main;
  part.nodes = whole.nodes;
  part.parts.clear();
  part.opens = whole.opens;
  part.splice = whole.splice;
  part.name = whole.name;
  part.op = whole.op;
  for (const int slot : part.outputs)
    plan_.buffers[plan_.slots[slot].buffer].producer = splice.opener;
  whole = std::move(part);
  --splice.end;
}

/// Has the inner steps list their nodes as parts, and the opener list their kernels.
void Planner::close(Splice& splice, int index) {
  splice.end = static_cast<int>(plan_.steps.size());
  std::set<std::string> kernels;
  for (Step& step : std::span(plan_.steps).subspan(splice.opener + 1)) {
    if (step.splice != index || step.main == kNone) continue;
    kernels.insert(step.kernel.substr(0, step.kernel.find('/')));
    step.parts = std::exchange(step.nodes, {});
    step.bypassed.clear();
    step.main = step.costliest = kNone;
  }
  plan_.steps[splice.opener].kernel =
      target_.options().kernels == Kernels::kReference ? "reference"
      : kernels.empty()                                ? "composite/copy"
                        : "composite/" + join({kernels.begin(), kernels.end()}, "+");
}

}  // namespace opscope
