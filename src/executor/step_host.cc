#include "executor/step_host.h"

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

StepHost::StepHost(Runner& runner) : runner_(runner) {}
StepHost::~StepHost() = default;

Checkpoints& StepHost::checkpoints() { return runner_.target().checkpoints(); }
const std::vector<int64_t>& StepHost::trips() const { return runner_.context().trips; }

Tensor StepHost::held_input(int index) const {
  const Frame& frame = runner_.frame();
  const Slot& slot = frame.plan()->slots[step_->inputs[index]];
  const Tensor& held = frame.held(slot.value);
  const bool is_it = held.address() == frame.address_of(step_->inputs[index]);
  return is_it && held.type() == slot.type ? held : Tensor();
}

void StepHost::set_output(int index, Tensor value) {
  Frame& frame = runner_.frame();
  frame.set_input(frame.plan()->slots[step_->outputs[index]].value, std::move(value));
}

std::unique_ptr<Runner> StepHost::runner_for(int subgraph) const {
  return std::make_unique<Runner>(runner_.program().subprograms.at(step_->main)[subgraph],
                                  runner_.target(), &runner_.graph().nodes[step_->main]);
}

std::vector<Tensor> StepHost::run_subgraph(int index, const std::vector<Tensor>& inputs,
                                           std::optional<int64_t> trip) {
  std::unique_ptr<Runner>& inner = bodies_[{step_->main, index}];
  if (!inner) inner = runner_for(index);
  for (std::size_t i = 0; i < inputs.size(); ++i)
    inner->frame().set_input(inner->graph().inputs[i], inputs[i]);
  RunContext context = runner_.context();
  if (trip) context.trips.push_back(*trip);
  inner->run(context);
  std::vector<Tensor> outputs(inner->graph().outputs.size());
  for (int i = 0; i < std::ssize(outputs); ++i) {
    // A sequence that a kernel has made is never written again, and is costly to copy on each trip.
    const Value& value = inner->graph().values[inner->graph().outputs[i]];
    const bool is_final = (value.kind.sequence || value.holds_shapes) && value.producer != kNone &&
                          !inner->graph().nodes[value.producer].op->shapes;
    outputs[i] = is_final ? inner->frame().output(i) : inner->frame().output(i).clone();
  }
  return outputs;
}

// A shape that only running tells, as that of a nested loop's result, comes from one trial trip.
// No observer sees it, and it is a replay, so it has no side effects.
MaybeShapes StepHost::subgraph_shapes(int index, const std::vector<Tensor>& inputs, int first) {
  const std::unique_ptr<Runner> trial = runner_for(index);
  MaybeShapes shapes(trial->graph().outputs.size());
  try {
    shapes = planned_shapes(trial->program(), inputs);
    if (std::count(shapes.begin() + first, shapes.end(), std::nullopt) == 0) return shapes;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      trial->frame().set_input(trial->graph().inputs[i], inputs[i]);
    RunContext context{.replay = true, .trips = trips()};
    context.trips.push_back(0);
    trial->run(context);
    for (int i = 0; i < std::ssize(shapes); ++i) shapes[i] = trial->frame().output(i).shape();
  } catch (const Error& error) {
    // The body need not work on inputs that it is never given.
    if (error.code() != ErrorCode::kInvalidInput && error.code() != ErrorCode::kUnsupported) throw;
  }
  return shapes;
}

}  // namespace opscope
