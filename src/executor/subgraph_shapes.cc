// The shapes that a body would give, for a loop that makes no trips.
#include "executor/runner.h"
#include "planner/bound_stage.h"

namespace opscope {
namespace {

using MaybeShapes = std::vector<std::optional<Shape>>;

/// As far as they follow without running anything.
MaybeShapes planned_shapes(const Program& body, const std::vector<Tensor>& inputs) {
  const ResolvedGraph& graph = *body.graph;
  std::unordered_map<ValueId, Operand> known;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ValueId id = graph.inputs[i];
    known[id] = {true, inputs[i].dtype(), inputs[i].shape(), {}, {}};
    if (body.decides_shape[id]) known[id].constant = make_constant(inputs[i]);
  }
  for (int index = 0; index < std::ssize(body.stages); ++index) {
    std::vector<Operand> operands;
    for (const ValueId id : body.stages[index].inputs) operands.push_back(known[id]);
    const BoundStage stage(body, index, operands);
    for (const ValueId id : body.stages[index].outputs) {
      if (const Operand* output = stage.find(id)) known[id] = *output;
    }
  }
  MaybeShapes shapes;
  for (const ValueId id : graph.outputs) {
    shapes.emplace_back();
    if (known[id].present) shapes.back() = known[id].shape;
    if (body.constants[id]) shapes.back() = body.constants[id]->shape;
  }
  return shapes;
}

}  // namespace

// A shape that only running tells, as that of a nested loop's result, comes from one trial trip.
// No observer sees it, and it is a replay, so it has no side effects.
MaybeShapes Runner::subgraph_shapes(int index, const std::vector<Tensor>& inputs, int first) {
  const std::shared_ptr<const Program>& body = program_->subprograms.at(step_->main)[index];
  MaybeShapes shapes(body->graph->outputs.size());
  try {
    shapes = planned_shapes(*body, inputs);
    if (std::count(shapes.begin() + first, shapes.end(), std::nullopt) == 0) return shapes;
    Runner trial(body, target_, &graph().nodes[step_->main]);
    for (std::size_t i = 0; i < inputs.size(); ++i)
      trial.set_input(trial.graph().inputs[i], inputs[i]);
    RunContext context{.replay = true, .trips = context_->trips};
    context.trips.push_back(0);
    trial.run(context);
    for (int i = 0; i < std::ssize(shapes); ++i) shapes[i] = trial.output(i).shape();
  } catch (const Error& error) {
    // The body need not work on inputs that it is never given.
    if (error.code() != ErrorCode::kInvalidInput && error.code() != ErrorCode::kUnsupported) throw;
  }
  return shapes;
}

}  // namespace opscope
