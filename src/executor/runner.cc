#include "executor/runner.h"

#include <cstring>

#include "runtime/errors.h"
#include "runtime/log.h"
#include "runtime/watch.h"

namespace opscope {

namespace {

/// Where to look when a plan's memory cannot be had.
std::string greediest_step(const ResolvedGraph& graph, const Plan& plan) {
  std::string place = "the plan";
  std::size_t most = 0;
  for (const Step& step : plan.steps) {
    std::size_t bytes = step.scratch_bytes;
    for (const int slot : step.outputs) bytes += plan.buffers[plan.slots[slot].buffer].bytes;
    if (bytes <= most) continue;
    most = bytes;
    place =
        strf("step '{}', which needs the most memory ({} bytes)", plan.name_of(graph, step), bytes);
  }
  return place;
}

void enter_step(Watcher& watcher, const ResolvedGraph& graph, const Plan& plan, const Step& step) {
  if (step.main == kNone) return watcher.enter(plan.name_of(graph, step), step.op);
  watcher.enter(graph.nodes[step.main].name, graph.nodes[step.main].op->name);
}

}  // namespace

Runner::Runner(std::shared_ptr<const Program> program, const Target& target,
               const ResolvedNode* parent)
    : program_(std::move(program)),
      target_(target),
      parent_(parent),
      boundary_(graph().values.size()),
      fresh_(graph().values.size()),
      plans_(program_->stages.size()) {}

void Runner::set_input(ValueId id, Tensor value) {
  fresh_[id] = value.defined();
  boundary_[id] = std::move(value);
}

void Runner::set_storage(ValueId id, Tensor storage) {
  fresh_[id] = false;
  boundary_[id] = std::move(storage);
}

Tensor Runner::output(int index) const {
  const ValueId id = graph().outputs[index];
  return program_->constants[id] ? program_->constants[id]->copy() : boundary_[id];
}

bool Runner::fits(const Plan& plan) const {
  const std::vector<ValueId>& inputs = program_->stages[plan.stage].inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Operand& planned = plan.key[i];
    const Tensor& given = boundary_[inputs[i]];
    if (planned.present != fresh_[inputs[i]]) return false;
    if (!planned.present) continue;
    if (planned.shape != given.shape() ||
        (planned.constant &&
         std::memcmp(planned.constant->data, given.raw_data(), given.byte_size()) != 0)) {
      return false;
    }
  }
  return true;
}

Plan& Runner::find_or_make_plan(int stage) {
  std::list<Plan>& cached = plans_[stage];
  for (auto plan = cached.begin(); plan != cached.end(); ++plan) {
    if (!fits(*plan)) continue;
    cached.splice(cached.begin(), cached, plan);
    return cached.front();
  }
  std::vector<Operand> key;
  for (const ValueId id : program_->stages[stage].inputs) {
    const Tensor& given = boundary_[id];
    key.push_back({fresh_[id], given.dtype(), given.shape(), {}, {}});
    if (fresh_[id] && program_->decides_shape[id])
      key.back().constant = make_constant(given.clone());
  }
  // The new plan comes first, so that the packed weights of the one it evicts are still there.
  cached.push_front(make_plan(*program_, stage, std::move(key), target_));
  if (std::ssize(cached) > target_.options().max_cached_plans) cached.pop_back();
  log_at(LogLevel::kInfo, "planned stage {}: {} steps, an arena of {} bytes", stage,
         cached.front().steps.size(),
         cached.front().arena_bytes[kHost] + cached.front().arena_bytes[kDevice]);
  return cached.front();
}

void Runner::reserve(Block& block, Side side, std::size_t bytes) const {
  if (block.memory && bytes <= block.bytes) return;
  if (side == kDevice && !target_.device()) return;
  block = {};
  block = {side == kDevice ? target_.device()->allocate(bytes) : target_.allocate_host(bytes),
           bytes};
}

void Runner::share_memory(Runner& other) {
  if (target_.device() || other.target_.device()) return;
  for (const auto blocks : {&Runner::arena_, &Runner::scratch_}) {
    Block& ours = (this->*blocks)[kHost];
    Block& theirs = (other.*blocks)[kHost];
    ours = theirs = ours.bytes >= theirs.bytes ? ours : theirs;
  }
}

void Runner::own_memory() {
  arena_[kHost] = scratch_[kHost] = {};
  active_ = nullptr;
}

void* Runner::address_of(const Plan& plan, int slot) const {
  if (slot == kNone || plan.slots[slot].buffer == kNone || plan.slots[slot].dynamic) return nullptr;
  const Buffer& buffer = plan.buffers[plan.slots[slot].buffer];
  const void* base = buffer.kind == Buffer::kArena
                         ? arena_[buffer.side].memory.get() + buffer.offset
                     : buffer.kind == Buffer::kBoundary ? boundary_[buffer.value].raw_data()
                                                        : buffer.data.get();
  return static_cast<std::byte*>(const_cast<void*>(base)) + plan.slots[slot].offset;
}

void Runner::provide_memory(Plan& plan) {
  const auto provide = [&](ValueId id, DType dtype, const Shape& shape) {
    if (boundary_[id].defined() && boundary_[id].shape() == shape) return;
    set_storage(id, {});
    set_storage(id, target_.allocate_tensor({dtype, shape}));
  };
  for (const auto& [id, constant] : plan.constant_outputs) {
    provide(id, constant->dtype, constant->shape);
    std::memcpy(boundary_[id].raw_data(), constant->dense().raw_data(), boundary_[id].byte_size());
    fresh_[id] = true;
  }

  bool moved = plan.bases.empty();
  plan.bases.resize(4 + plan.boundaries.size());
  auto known = plan.bases.begin();
  const auto note = [&](const void* base) { moved |= std::exchange(*known++, base) != base; };
  try {
    for (const Side side : {kDevice, kHost}) {
      reserve(arena_[side], side, plan.arena_bytes[side]);
      reserve(scratch_[side], side, plan.scratch_bytes[side]);
      note(arena_[side].memory.get());
      note(scratch_[side].memory.get());
      if (side == kHost || !moved) continue;
      plan.recordings.clear();
      ++plan.moves;
    }
    for (const int index : plan.boundaries) {
      const Slot& slot = plan.slots[index];
      provide(slot.value, slot.type.dtype, slot.type.shape);
      note(boundary_[slot.value].raw_data());
    }
  } catch (const std::exception&) {
    plan.bases.clear();
    throw current_error().within(greediest_step(graph(), plan));
  }
  if (!moved) return;
  plan.pointers.clear();
  for (Step& step : plan.steps) {
    step.first_pointer = static_cast<int>(plan.pointers.size());
    for (const int slot : step.inputs) plan.pointers.push_back(address_of(plan, slot));
    for (const int slot : step.outputs) plan.pointers.push_back(address_of(plan, slot));
  }
}

Plan& Runner::bind(int stage) {
  poll_watcher();
  synchronize();
  active_ = nullptr;
  Plan& plan = find_or_make_plan(stage);
  provide_memory(plan);
  active_ = &plan;
  return plan;
}

Memory Runner::memory_aside(int index) const {
  const Step& step = active_->steps[index];
  Block block;
  if (step.in_place) reserve(block, step.side, byte_count(active_->slots[step.outputs[0]].type));
  return block.memory;
}

void Runner::note_queued(int first, int last) {
  if (first_queued_ == kNone) first_queued_ = first;
  last_queued_ = last;
}

void Runner::replay(const Recording& recording, int first, int last) {
  note_queued(first, last);
  recording();
}

void Runner::synchronize() {
  if (first_queued_ == kNone) return;
  const int first = std::exchange(first_queued_, kNone);
  try {
    const Watched watched(
        [&](Watcher& watcher) { enter_step(watcher, graph(), *active_, active_->steps[first]); });
    target_.device()->synchronize();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDevice) throw;  // Bad input, which names its node already.
    const auto name = [&](int step) { return active_->name_of(graph(), active_->steps[step]); };
    throw error.within(first == last_queued_
                           ? strf("step '{}'", name(first))
                           : strf("a step from '{}' to '{}'", name(first), name(last_queued_)));
  }
}

Error Runner::failure_of(const Step& step) {
  const Error error = current_error();
  try {
    synchronize();
  } catch (const Error& later) {
    log_at(LogLevel::kDebug, "after an error: {}", std::string(later.what()));
  }
  if (step.main == kNone) return error.within(strf("step '{}'", active_->name_of(graph(), step)));
  return error.within(graph().nodes[step.main].label());
}

void Runner::run_step(int index, RunContext& context, void* output) {
  const Step& step = active_->steps[index];
  poll_watcher();
  const Watched watched([&](Watcher& watcher) { enter_step(watcher, graph(), *active_, step); });
  void** inputs = active_->pointers.data() + step.first_pointer;
  void** outputs = inputs + step.inputs.size();
  Device* device = step.side == kDevice ? target_.device() : nullptr;
  if (device) {
    note_queued(index, index);
    device->push_range(active_->name_of(graph(), step));
  } else {
    synchronize();
  }
  step_ = &step;
  context_ = &context;
  void* const planned = std::exchange(*outputs, output ? output : *outputs);
  const auto finish = [&] {
    *outputs = planned;
    if (device) device->pop_range();
  };
  try {
    step.run({inputs, outputs, scratch_[step.side].memory.get(), context.replay, this});
  } catch (...) {
    finish();
    throw failure_of(step);
  }
  finish();
}

// Transfers stay out of recordings, so that the host's addresses are free to change. Returns the
// step after those that it ran.
int Runner::run_on_device(int first, RunContext& context) {
  const std::vector<Step>& steps = active_->steps;
  int end = first + 1;
  const auto is_kernel = [&](int i) { return steps[i].side == kDevice && !steps[i].transfers; };
  while (is_kernel(first) && end < std::ssize(steps) && is_kernel(end)) ++end;
  if (context.observer)
    return context.observer->run_stretch(*this, first, end, context) ? end : first;
  if (!is_kernel(first)) {
    run_step(first, context);
    return end;
  }
  Recording& recording = active_->recordings[first];
  if (!recording) {
    recording = target_.device()->record([&] {
      for (int i = first; i < end; ++i) run_step(i, context);
    });
  }
  replay(recording, first, end - 1);
  return end;
}

void Runner::run_observed(int step, RunContext& context) {
  if (context.observer) {
    synchronize();
    context.observer->before(*this, *active_, step);
  }
  run_step(step, context);
  // Waiting for each step, as a plan's first run does, lets a failure name its step.
  if (active_->steps[step].side == kDevice) synchronize();
  if (context.observer) context.observer->after(*this, *active_, step);
}

void Runner::run_steps(RunContext& context, const std::function<bool(int)>& chosen) {
  const Plan& plan = *active_;
  Observer* observer = context.observer;
  context_ = &context;
  if (observer) observer->begin(*this, plan);
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    if (chosen && !chosen(i)) continue;
    const bool on_device = plan.steps[i].side == kDevice;
    if (on_device && plan.proven && !chosen) {
      if (const int end = run_on_device(i, context); end > i) {
        i = end - 1;
        continue;
      }
    }
    run_observed(i, context);
  }
  synchronize();
  if (observer) observer->end(*this, plan);
  active_->proven |= !chosen;
}

void Runner::forget_results() {
  for (const Stage& stage : program_->stages) {
    for (const ValueId id : stage.outputs) fresh_[id] = false;
  }
}

void Runner::run(RunContext& context) {
  forget_results();
  for (int stage = 0; stage < std::ssize(plans_); ++stage) {
    bind(stage);
    run_steps(context);
    for (const ValueId id : program_->stages[stage].outputs) fresh_[id] = true;
  }
}

Tensor Runner::read(int index) {
  synchronize();
  const Slot& slot = active_->slots[index];
  if (slot.dynamic) return boundary_[slot.value].clone();
  Strided view{slot.type.dtype, slot.type.shape, slot.strides,
               static_cast<const std::byte*>(address_of(*active_, index)), nullptr};
  const Buffer& buffer = active_->buffers[slot.buffer];
  if (buffer.side == kHost || element_count(view.shape) == 0) return view.copy();
  const Memory host = allocate(buffer.bytes);
  target_.device()->download(host.get(), view.data - slot.offset, buffer.bytes);
  target_.device()->synchronize();
  view.data = host.get() + slot.offset;
  return view.copy();
}

void Runner::write(int index, const Tensor& value) {
  const Slot& slot = active_->slots[index];
  if (slot.dynamic) return set_input(slot.value, value.clone());
  void* destination = address_of(*active_, index);
  const StridedCopy copy(size_of(value.dtype()), value.shape(), row_major(value.shape()),
                         slot.strides);
  if (active_->buffers[slot.buffer].side == kHost || value.size() == 0)
    return copy(value.raw_data(), destination);
  const Memory host = allocate(value.byte_size());
  copy(value.raw_data(), host.get());
  target_.device()->upload(destination, host.get(), value.byte_size());
  target_.device()->synchronize();
}

Tensor Runner::held_input(int index) const {
  const Slot& slot = active_->slots[step_->inputs[index]];
  const Tensor& held = boundary_[slot.value];
  const bool is_it = held.raw_data() == address_of(*active_, step_->inputs[index]);
  return is_it && held.type() == slot.type ? held : Tensor();
}

void Runner::set_output(int index, Tensor value) {
  set_input(active_->slots[step_->outputs[index]].value, std::move(value));
}

std::vector<Tensor> Runner::run_subgraph(int index, const std::vector<Tensor>& inputs,
                                         std::optional<int64_t> trip) {
  std::unique_ptr<Runner>& inner = subrunners_[{step_->main, index}];
  if (!inner) {
    inner = std::make_unique<Runner>(program_->subprograms.at(step_->main)[index], target_,
                                     &graph().nodes[step_->main]);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i)
    inner->set_input(inner->graph().inputs[i], inputs[i]);
  RunContext context = *context_;
  if (trip) context.trips.push_back(*trip);
  inner->run(context);
  std::vector<Tensor> outputs(inner->graph().outputs.size());
  for (int i = 0; i < std::ssize(outputs); ++i) {
    // A sequence that a kernel has made is never written again, and is costly to copy on each trip.
    const Value& value = inner->graph().values[inner->graph().outputs[i]];
    const bool is_final = (value.kind.sequence || value.holds_shapes) && value.producer != kNone &&
                          !inner->graph().nodes[value.producer].op->shapes;
    outputs[i] = is_final ? inner->output(i) : inner->output(i).clone();
  }
  return outputs;
}

}  // namespace opscope
