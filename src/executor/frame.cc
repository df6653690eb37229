#include "executor/frame.h"

#include <algorithm>

#include "runtime/errors.h"

namespace opscope {
namespace {

/// Where to look when a plan's memory cannot be had.
std::string greediest_step(const Plan& plan) {
  std::string place = "the plan";
  std::size_t most = 0;
  for (const Step& step : plan.steps) {
    std::size_t bytes = step.scratch_bytes;
    for (const int slot : step.outputs) bytes += plan.buffers[plan.slots[slot].buffer].bytes;
    if (bytes <= most) continue;
    most = bytes;
    place = strf("step '{}', which needs the most memory ({} bytes)", step.name, bytes);
  }
  return place;
}

}  // namespace

Frame::Frame(const Program& program, const Target& target)
    : program_(program),
      target_(target),
      boundary_(program.graph->values.size()),
      fresh_(program.graph->values.size()),
      sides_(program.graph->values.size(), kHost),
      arena_(target) {}

void Frame::set_input(ValueId id, Tensor value) {
  fresh_[id] = value.defined();
  boundary_[id] = std::move(value);
}

void Frame::set_storage(ValueId id, Tensor storage) {
  fresh_[id] = false;
  boundary_[id] = std::move(storage);
}

std::vector<ValueId> Frame::on_device(const Stage& stage) const {
  std::vector<ValueId> ids;
  if (!target_.device()) return ids;
  std::ranges::copy_if(stage.inputs, std::back_inserter(ids),
                       [&](ValueId id) { return side_of(boundary_[id]) == kDevice; });
  std::ranges::copy_if(stage.outputs, std::back_inserter(ids),
                       [&](ValueId id) { return sides_[id] == kDevice; });
  return ids;
}

Tensor Frame::output(int index) const {
  const ValueId id = program_.graph->outputs[index];
  return program_.constants[id] ? program_.constants[id]->copy() : boundary(id);
}

void Frame::forget_results() {
  for (const Stage& stage : program_.stages) {
    for (const ValueId id : stage.outputs) fresh_[id] = false;
  }
}

void Frame::provide(ValueId id, DType dtype, const Shape& shape, Side side) {
  const Tensor& old = boundary_[id];
  if (old.defined() && old.shape() == shape && side_of(old) == side) return;
  set_storage(id, {});
  set_storage(id, target_.allocate_tensor({dtype, shape}, side));
}

void Frame::activate(const std::shared_ptr<const Plan>& plan) {
  deactivate();
  for (const auto& [id, constant] : plan->constant_outputs) {
    provide(id, constant->dtype, constant->shape, sides_[id]);
    target_.copy(constant->dense(), boundary_[id]);
    fresh_[id] = true;
  }
  const auto [entry, added] = bindings_.try_emplace(plan->id);
  binding_ = &entry->second;
  if (added) {
    binding_->plan = plan;
    std::erase_if(bindings_, [](const auto& each) { return each.second.plan.expired(); });
  }
  try {
    arena_.reserve(*plan);
    for (const int index : plan->boundaries) {
      const Slot& slot = plan->slots[index];
      const Buffer& buffer = plan->buffers[slot.buffer];
      provide(buffer.value, slot.type.dtype, slot.type.shape, buffer.side);
    }
  } catch (const std::exception&) {
    throw current_error().within(greediest_step(*plan));
  }
  bind_addresses(*plan, *binding_);
  active_ = plan;
}

// Most calls find every base where it was, and so have nothing to work out.
void Frame::bind_addresses(const Plan& plan, Binding& binding) {
  bool moved = binding.bases.empty();
  binding.bases.resize(4 + plan.boundaries.size());
  auto known = binding.bases.begin();
  const auto note = [&](const void* base) { moved |= std::exchange(*known++, base) != base; };
  for (const Side side : {kDevice, kHost}) {
    note(arena_.tensors(side));
    note(arena_.scratch(side));
    for (const int slot : plan.boundaries) {
      if (plan.buffers[plan.slots[slot].buffer].side == side) note(address_in(plan, slot));
    }
    if (side == kDevice) binding.settled = !moved;
    if (side == kHost || !moved) continue;
    binding.recordings.clear();
    ++binding.moves;
  }
  if (!moved) return;
  binding.pointers.clear();
  for (const Step& step : plan.steps) {
    for (const int slot : step.inputs) binding.pointers.push_back(address_in(plan, slot));
    for (const int slot : step.outputs) binding.pointers.push_back(address_in(plan, slot));
  }
}

void* Frame::address_in(const Plan& plan, int slot) const {
  if (slot == kNone || plan.slots[slot].buffer == kNone || plan.slots[slot].dynamic) return nullptr;
  const Buffer& buffer = plan.buffers[plan.slots[slot].buffer];
  const void* base = buffer.kind == Buffer::kArena ? arena_.tensors(buffer.side) + buffer.offset
                     : buffer.kind == Buffer::kBoundary ? boundary_[buffer.value].address()
                                                        : buffer.data.get();
  return static_cast<std::byte*>(const_cast<void*>(base)) + plan.slots[slot].offset;
}

Tensor Frame::read(int index) const {
  const Slot& slot = active_->slots[index];
  if (slot.dynamic) return boundary_[slot.value].clone();
  Strided view{slot.stored, slot.type.shape, slot.strides,
               static_cast<const std::byte*>(address_of(index)), nullptr};
  const Buffer& buffer = active_->buffers[slot.buffer];
  if (buffer.side == kDevice && element_count(view.shape) > 0) {
    const Memory host = allocate(buffer.bytes);
    target_.device()->download(host.get(), view.data - slot.offset, buffer.bytes);
    target_.device()->synchronize();
    view.data = host.get() + slot.offset;
    view.owner = host;
  }
  return slot.stored == slot.type.dtype ? view.copy() : view.dense().cast(slot.type.dtype);
}

std::optional<TensorStats> Frame::statistics_on_device(int index) const {
  const Slot& slot = active_->slots[index];
  if (active_->buffers[slot.buffer].side == kHost || slot.bytes() == 0 ||
      !(is_half(slot.stored) || slot.stored == DType::kFloat32) ||
      !is_compact(slot.type.shape, slot.strides))
    return std::nullopt;
  return target_.device()->statistics(address_of(index), slot.stored, slot.type);
}

void Frame::write(int index, const Tensor& given) {
  const Slot& slot = active_->slots[index];
  if (slot.dynamic) return set_input(slot.value, given.clone());
  const Tensor value = given.dtype() == slot.stored ? given : given.cast(slot.stored);
  void* destination = address_of(index);
  const StridedCopy copy(size_of(value.dtype()), value.shape(), row_major(value.shape()),
                         slot.strides);
  const Buffer& buffer = active_->buffers[slot.buffer];
  if (buffer.side == kHost || value.size() == 0) return copy(value.raw_data(), destination);
  // The rest of its buffer may be other results.
  const Tensor whole = Tensor::borrow_on_device(target_.device()->index(), DType::kUInt8,
                                                {static_cast<int64_t>(buffer.bytes)},
                                                static_cast<std::byte*>(destination) - slot.offset);
  const Tensor host = target_.on(kHost, whole);
  copy(value.raw_data(), static_cast<std::byte*>(host.raw_data()) + slot.offset);
  target_.copy(host, whole);
}

}  // namespace opscope
