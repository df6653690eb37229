#include "debug/capture/partial_run.h"

#include <algorithm>
#include <set>

#include "debug/capture/recompute.h"
#include "planner/bound_stage.h"

namespace opscope {
namespace {

int buffer_of(const Plan& plan, int slot) {
  return slot == kNone ? kNone : plan.slots[slot].buffer;
}

/// The buffer in which a stage hands a value on; kNone if binding has already put it there.
int boundary_of(const Plan& plan, ValueId id) {
  const auto found = std::find_if(plan.buffers.begin(), plan.buffers.end(),
                                  [&](const Buffer& buffer) { return buffer.value == id; });
  return found == plan.buffers.end() ? kNone : static_cast<int>(found - plan.buffers.begin());
}

}  // namespace

void PartialRun::Contents::write(const Plan& plan, const Step& step) {
  for (const int slot : step.outputs) {
    const int id = buffer_of(plan, slot);
    const Buffer& buffer = plan.buffers[id];
    if (buffer.kind == Buffer::kArena && buffer.bytes > 0) {
      std::map<std::size_t, int>& held = holders[buffer.side];
      for (auto next = held.lower_bound(buffer.offset + buffer.bytes); next != held.begin();) {
        const auto [offset, other] = *std::prev(next);
        if (offset + plan.buffers[other].bytes <= buffer.offset) break;
        valid[other] = false;
        held.erase(std::prev(next));
      }
      held[buffer.offset] = id;
    }
    valid[id] = true;
  }
}

void PartialRun::note_changed(const std::vector<ValueId>& ids) {
  changed_.insert(changed_.end(), ids.begin(), ids.end());
  if (changed_.size() <= 2 * runner().graph().values.size()) return;
  std::sort(changed_.begin(), changed_.end());
  changed_.erase(std::unique(changed_.begin(), changed_.end()), changed_.end());
}

void PartialRun::note_run(bool done) {
  whole_run_ = done;
  plan_id_ = 0;
  if (done) changed_.clear();
}

void PartialRun::track(const Plan& plan) {
  if (plan.id == plan_id_) return;
  plan_id_ = plan.id;
  contents_ = {std::vector<bool>(plan.buffers.size()), {}};
}

void PartialRun::catch_up() {
  const ResolvedGraph& graph = runner().graph();
  const Plan* plan = runner().frame().plan();
  had_effects_.resize(graph.nodes.size());
  if (plan) track(*plan);
  if (std::exchange(whole_run_, false)) {
    had_effects_.assign(graph.nodes.size(), true);
    for (int i = 0; plan && i < std::ssize(plan->steps); ++i)
      contents_.write(*plan, plan->steps[i]);
  }
  if (changed_.empty()) return;
  const std::vector<bool> stale = graph.descendants(std::exchange(changed_, {}));
  for (ValueId id = 0; id < std::ssize(stale); ++id) {
    if (!stale[id] || graph.values[id].producer == kNone) continue;
    runner().frame().mark(id, false);
    had_effects_[graph.values[id].producer] = false;
  }
  if (!plan) return;
  for (const Slot& slot : plan->slots) {
    const ValueId id = plan->value_of(slot);
    if (slot.buffer != kNone && id != kNone && stale[id]) contents_.valid[slot.buffer] = false;
  }
  for (const Step& step : plan->steps) {
    if (step.splice == kNone || !stale[graph.nodes[plan->node_of(step)].outputs[0]]) continue;
    for (const int slot : step.outputs) contents_.valid[buffer_of(*plan, slot)] = false;
  }
}

int PartialRun::stage_of(ValueId id) const {
  const NodeId producer = runner().graph().values[id].producer;
  return producer == kNone ? Program::kFolded : runner().program().stage_of[producer];
}

const Plan& PartialRun::bind(int stage) {
  try {
    const Plan& plan = runner().bind(stage);
    track(plan);
    return plan;
  } catch (...) {
    plan_id_ = 0;  // The arena may have been given up.
    throw;
  }
}

// Checks the inputs that these outputs of one node depend on, and completes the earlier stages as
// far as they need.
void PartialRun::prepare(const std::vector<ValueId>& ids, Observer* observer) {
  executor_.start_state();
  catch_up();
  const std::vector<bool> needed = runner().graph().ancestors(ids);
  executor_.check_inputs(needed);
  const std::vector<Stage>& stages = runner().program().stages;
  const int own = stage_of(ids[0]);
  for (int stage = 0; stage < (own == Program::kUnused ? std::ssize(stages) : own); ++stage) {
    std::vector<ValueId> missing;
    for (const ValueId id : stages[stage].outputs) {
      if (needed[id] && !runner().frame().is_fresh(id)) missing.push_back(id);
    }
    if (missing.empty()) continue;
    const Plan& plan = bind(stage);
    for (ValueId& id : missing) id = boundary_of(plan, id);
    run_for(plan, missing, observer);
  }
}

bool PartialRun::holds(const Plan& plan, int id) const {
  if (id == kNone || plan.buffers[id].producer == kNone) return true;
  const Buffer& buffer = plan.buffers[id];
  return buffer.kind == Buffer::kBoundary ? runner().frame().is_fresh(buffer.value)
                                          : contents_.valid[id];
}

// Any subset of the steps is safe in the plan's order, except that one of them may overwrite a
// tensor left by an earlier call before another has read it. Such a tensor is then computed anew.
std::vector<bool> PartialRun::steps_for(const Plan& plan, const std::vector<int>& buffers) {
  std::vector<bool> chosen(plan.steps.size());
  std::vector<int> missing;
  const auto need = [&](int buffer) {
    if (!holds(plan, buffer)) missing.push_back(buffer);
  };
  for (const int buffer : buffers) need(buffer);
  while (!missing.empty()) {
    while (!missing.empty()) {
      const int step = plan.buffers[missing.back()].producer;
      missing.pop_back();
      if (chosen[step]) continue;
      chosen[step] = true;
      for (const int slot : plan.steps[step].inputs) need(buffer_of(plan, slot));
    }
    Contents trial = contents_;
    const auto check = [&](int buffer) {
      if (buffer != kNone && plan.buffers[buffer].kind == Buffer::kArena && !trial.valid[buffer] &&
          !chosen[plan.buffers[buffer].producer]) {
        missing.push_back(buffer);
      }
    };
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      if (!chosen[i]) continue;
      for (const int slot : plan.steps[i].inputs) check(buffer_of(plan, slot));
      trial.write(plan, plan.steps[i]);
    }
  }
  return chosen;
}

void PartialRun::run_for(const Plan& plan, const std::vector<int>& buffers, Observer* observer) {
  const std::vector<bool> chosen = steps_for(plan, buffers);
  RunContext context{observer};
  try {
    runner().run_steps(context, [&](int index) {
      if (!chosen[index]) return false;
      const Step& step = plan.steps[index];
      context.replay = !effects_allowed_ || (step.main != kNone && had_effects_[step.main]);
      if (effects_allowed_ && step.main != kNone) had_effects_[step.main] = true;
      contents_.write(plan, step);
      return true;
    });
  } catch (...) {
    plan_id_ = 0;
    throw;
  }
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.kind == Buffer::kBoundary && buffer.producer != kNone && chosen[buffer.producer]) {
      runner().frame().mark(buffer.value, true);
    }
  }
}

void PartialRun::execute(NodeId node, Observer* observer) {
  const std::vector<ValueId>& outputs = runner().graph().nodes[node].outputs;
  if (observer) {  // It must see every step, so nothing is resumed.
    note_changed(runner().graph().inputs);
    catch_up();
    plan_id_ = 0;
  }
  prepare(outputs, observer);
  const int stage = stage_of(outputs[0]);
  if (stage == Program::kFolded) return;
  std::vector<int> buffers;
  if (stage >= 0) {
    const Plan& plan = bind(stage);
    for (const Step& step : plan.steps) {
      if (std::find(step.nodes.begin(), step.nodes.end(), node) == step.nodes.end()) continue;
      for (const int slot : step.outputs) buffers.push_back(buffer_of(plan, slot));
    }
    if (buffers.empty() && plan.home.contains(outputs[0])) {  // A view or a composite.
      for (const ValueId id : outputs) buffers.push_back(buffer_of(plan, plan.home.at(id)));
    }
    if (!buffers.empty()) run_for(plan, buffers, observer);
  }
  if (buffers.empty()) fetch(outputs[0]);
}

std::optional<Tensor> PartialRun::read_if_stored(ValueId id) {
  if (const Constant constant = known_value(runner(), nullptr, id)) return constant->copy();
  if (runner().frame().is_fresh(id)) return runner().frame().boundary(id).clone();
  if (stage_of(id) < 0) return std::nullopt;
  const Plan& plan = bind(stage_of(id));
  if (const Constant constant = known_value(runner(), &plan, id)) return constant->copy();
  if (!plan.home.contains(id)) return std::nullopt;
  run_for(plan, {buffer_of(plan, plan.home.at(id))}, nullptr);
  return runner().frame().read(plan.home.at(id));
}

PartialRun::Fetched PartialRun::fetch(ValueId id) {
  prepare({id}, nullptr);
  if (std::optional<Tensor> stored = read_if_stored(id)) return {std::move(*stored)};

  // Back from it to what the run does store.
  const ResolvedGraph& graph = runner().graph();
  std::set<NodeId> found{graph.values[id].producer};
  std::map<ValueId, HeldValue> known;
  for (std::vector<NodeId> pending(found.begin(), found.end()); !pending.empty();) {
    const ResolvedNode& node = graph.nodes[pending.back()];
    pending.pop_back();
    for (const ValueId input : node.inputs) {
      if (input == kNone || known.contains(input) || found.contains(graph.values[input].producer))
        continue;
      if (Constant constant = known_value(runner(), nullptr, input)) {
        known[input].constant = std::move(constant);
      } else if (std::optional<Tensor> stored = read_if_stored(input)) {
        known[input].tensor = std::move(*stored);
      } else {
        found.insert(graph.values[input].producer);
        pending.push_back(graph.values[input].producer);
      }
    }
  }
  std::vector<NodeId> nodes;
  std::copy_if(graph.order.begin(), graph.order.end(), std::back_inserter(nodes),
               [&](NodeId node) { return found.contains(node); });
  return {recompute(runner(), nodes, [&](ValueId input) { return known.at(input); }).at(id), true};
}

void PartialRun::complete(ValueId id) {
  prepare({id}, nullptr);
  if (stage_of(id) < 0 || runner().frame().is_fresh(id)) return;
  const Plan& plan = bind(stage_of(id));
  run_for(plan, {boundary_of(plan, id)}, nullptr);
}

int PartialRun::step_of(const Plan& plan, NodeId node) const {
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    const Step& step = plan.steps[i];
    if (std::count(step.nodes.begin(), step.nodes.end(), node) == 0) continue;
    return step.opens == kNone ? i : plan.splices[step.opens].end - 1;
  }
  const auto view = plan.home.find(runner().graph().nodes[node].outputs[0]);
  return view == plan.home.end() ? kNone : plan.buffers[buffer_of(plan, view->second)].producer;
}

std::vector<ValueId> PartialRun::run_through(NodeId node) {
  const int stage = runner().program().stage_of[node];
  if (stage < 0)
    throw invalid("{} is constant or unused; expected a node that runs",
                  runner().graph().nodes[node].label());
  catch_up();
  std::set<ValueId> live;
  for (int earlier = 0; earlier < stage; ++earlier) {
    for (const ValueId id : runner().program().stages[earlier].outputs) {
      complete(id);
      live.insert(id);
    }
  }
  const Plan& plan = bind(stage);
  const int last = step_of(plan, node);
  const std::vector<int> uses = last_uses(plan);
  std::vector<int> buffers;
  for (int i = 0; i <= last; ++i) {
    for (const int slot : plan.steps[i].outputs) {
      const int id = buffer_of(plan, slot);
      if (i < last && uses[id] <= last && plan.buffers[id].kind != Buffer::kBoundary) continue;
      buffers.push_back(id);
      const ValueId value = plan.value_of(plan.slots[slot]);
      if (value != kNone && runner().graph().values[value].producer != kNone) live.insert(value);
    }
  }
  run_for(plan, buffers, nullptr);
  return {live.begin(), live.end()};
}

void PartialRun::restore(const std::map<ValueId, Tensor>& values) {
  catch_up();
  int last_stage = 0;
  for (const auto& entry : values) last_stage = std::max(last_stage, stage_of(entry.first));
  for (int stage = 0; stage <= last_stage; ++stage) {
    const Plan& plan = bind(stage);
    int last = kNone;  // Any step after this one only copies, and must not overwrite the others.
    for (const auto& entry : values) {
      if (plan.home.contains(entry.first))
        last = std::max(last, plan.buffers[buffer_of(plan, plan.home.at(entry.first))].producer);
    }
    for (const Step& step : std::span(plan.steps).first(last + 1)) {
      const auto saved = [&](int slot) { return values.contains(plan.value_of(plan.slots[slot])); };
      if (std::none_of(step.outputs.begin(), step.outputs.end(), saved)) continue;
      contents_.write(plan, step);
      if (step.main != kNone) had_effects_[step.main] = true;
      for (const int index : step.outputs) {
        const Slot& slot = plan.slots[index];
        contents_.valid[slot.buffer] = false;
        if (!saved(index)) continue;
        const Tensor& value = values.at(slot.value);
        if (!slot.dynamic && value.type() != slot.type) {
          throw invalid("tensor '{}': expected {}, found {}",
                        runner().graph().values[slot.value].name, slot.type, value.type());
        }
        runner().frame().write(index, value);
        contents_.valid[slot.buffer] = true;
        if (plan.buffers[slot.buffer].kind == Buffer::kBoundary)
          runner().frame().mark(plan.buffers[slot.buffer].value, true);
      }
    }
    // An earlier stage's result may be a view of what a step writes, under another name.
    for (const ValueId id : runner().program().stages[stage].outputs) {
      if (values.contains(id) && !runner().frame().is_fresh(id))
        runner().frame().set_input(id, values.at(id).clone());
    }
  }
  bind(last_stage);  // Its results may have moved.
}

std::optional<Shape> PartialRun::planned_shape(ValueId id) {
  catch_up();
  if (const Constant constant = known_value(runner(), nullptr, id)) return constant->shape;
  if (runner().frame().is_fresh(id)) return runner().frame().held(id).shape();
  if (stage_of(id) < 0) return std::nullopt;
  const Plan& plan = bind(stage_of(id));
  const BoundStage stage(runner().program(), plan.stage, plan.key);
  const Operand* value = stage.find(id);
  return value ? std::optional(value->shape) : std::nullopt;
}

}  // namespace opscope
