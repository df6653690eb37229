#include "executor/runner.h"

#include "runtime/log.h"

namespace opscope {

Runner::Runner(std::shared_ptr<const Program> program, const Target& target,
               const ResolvedNode* parent)
    : program_(std::move(program)), target_(target), parent_(parent) {}

const Plan& Runner::bind(int stage) {
  poll_watcher();
  queue_.drain();
  frame_.deactivate();
  frame_.activate(plans_.plan_for(stage, frame_));
  return *frame_.plan();
}

Memory Runner::memory_aside(int index) const {
  const Plan& plan = *frame_.plan();
  const Step& step = plan.steps[index];
  return step.in_place ? target_.allocate(step.side, plan.slots[step.outputs[0]].bytes()) : nullptr;
}

Error Runner::failure_of(const Step& step) {
  const Error error = current_error();
  try {
    queue_.drain();
  } catch (const Error& later) {
    log_at(LogLevel::kDebug, "after an error: {}", std::string(later.what()));
  }
  const NodeId node = frame_.plan()->node_of(step);
  return error.within(node == kNone ? strf("step '{}'", step.name) : graph().nodes[node].label());
}

void Runner::run_step(int index, RunContext& context, void* output) {
  const Step& step = frame_.plan()->steps[index];
  poll_watcher();
  const Watched watched([&](Watcher& watcher) {
    const NodeId node = frame_.plan()->node_of(step);
    if (node == kNone) return watcher.enter(step.name, step.op);
    watcher.enter(graph().nodes[node].name, graph().nodes[node].op->name);
  });
  void** inputs = frame_.binding().pointers.data() + step.first_pointer;
  void** outputs = inputs + step.inputs.size();
  Device* device = step.side == kDevice ? target_.device() : nullptr;
  if (device) {
    queue_.note(step, step);
    device->push_range(step.name);
  } else {
    queue_.drain();
  }
  host_.enter(step);
  context_ = &context;
  void* const planned = std::exchange(*outputs, output ? output : *outputs);
  const auto finish = [&] {
    *outputs = planned;
    if (device) device->pop_range();
  };
  try {
    step.run({inputs, outputs, frame_.arena().scratch(step.side), context.replay, &host_});
  } catch (...) {
    finish();
    throw failure_of(step);
  }
  finish();
}

// Transfers stay out of recordings, so that the host's addresses are free to change. Returns the
// step after those that it ran.
int Runner::run_on_device(int first, RunContext& context) {
  const std::vector<Step>& steps = frame_.plan()->steps;
  int end = first + 1;
  const auto is_kernel = [&](int i) { return steps[i].side == kDevice && !steps[i].transfers; };
  while (is_kernel(first) && end < std::ssize(steps) && is_kernel(end)) ++end;
  if (context.observer)
    return context.observer->run_stretch(*this, first, end, context) ? end : first;
  if (!is_kernel(first) || !frame_.binding().settled) {
    for (int i = first; i < end; ++i) run_step(i, context);
    return end;
  }
  Recording& recording = frame_.binding().recordings[first];
  if (!recording) {
    recording = target_.device()->record([&] {
      for (int i = first; i < end; ++i) run_step(i, context);
    });
  }
  queue_.launch(recording, steps[first], steps[end - 1]);
  return end;
}

void Runner::run_observed(int step, RunContext& context) {
  if (context.observer) {
    queue_.drain();
    context.observer->before(*this, *frame_.plan(), step);
  }
  run_step(step, context);
  // Waiting for each step, as a plan's first run does, lets a failure name its step.
  if (frame_.plan()->steps[step].side == kDevice) queue_.drain();
  if (context.observer) context.observer->after(*this, *frame_.plan(), step);
}

void Runner::run_steps(RunContext& context, const std::function<bool(int)>& chosen) {
  const Plan& plan = *frame_.plan();
  Observer* observer = context.observer;
  context_ = &context;
  if (observer) observer->begin(*this, plan);
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    if (chosen && !chosen(i)) continue;
    const bool on_device = plan.steps[i].side == kDevice;
    if (on_device && frame_.binding().proven && !chosen) {
      if (const int end = run_on_device(i, context); end > i) {
        i = end - 1;
        continue;
      }
    }
    run_observed(i, context);
  }
  queue_.drain();
  if (observer) observer->end(*this, plan);
  frame_.binding().proven |= !chosen;
}

void Runner::run(RunContext& context) {
  frame_.forget_results();
  for (int stage = 0; stage < std::ssize(program_->stages); ++stage) {
    bind(stage);
    run_steps(context);
    for (const ValueId id : program_->stages[stage].outputs) frame_.mark(id, true);
  }
}

}  // namespace opscope
