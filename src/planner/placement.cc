#include "planner/placement.h"

#include <algorithm>

#include "graph/ops/definitions.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/weight_cache.h"
#include "planner/kernel_choice.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

Strides compacted(const Shape& shape, const Strides& strides) {
  return strides_in_order(shape, memory_order(shape, strides));
}

}  // namespace

Placement::Placement(Plan& plan, int splice, const BoundStage& stage, const Target& target)
    : plan_(plan),
      splice_(splice),
      scope_(splice == kNone ? static_cast<Scope&>(plan) : plan.splices[splice]),
      stage_(stage),
      target_(target) {}

Side Placement::boundary_side(ValueId id) const {
  return std::ranges::count(plan_.on_device, id) > 0 ? kDevice : kHost;
}

void Placement::import_inputs() {
  for (const ValueId id : stage_.stage().inputs) {
    const Operand* input = stage_.find(id);
    if (!input || input->constant) continue;
    const TensorType type{input->dtype, input->shape};
    const int buffer = add_buffer({.kind = Buffer::kBoundary,
                                   .side = boundary_side(id),
                                   .bytes = byte_count(type),
                                   .value = id});
    plan_.boundaries.push_back(add_slot({id, buffer, type, row_major(type.shape)}));
  }
}

void Placement::borrow(ValueId id, const Placement& outer, ValueId outer_id) {
  slots_of_[id] = outer.slots_of_.at(outer_id);
  scope_.home[id] = outer.scope_.home.at(outer_id);
}

int Placement::adopt(ValueId id, Placement& inner, ValueId inner_id, bool anew) {
  const Strides plain = row_major(stage_[id].shape);
  int from = inner.stage_[inner_id].constant ? inner.require(inner_id, kHost, plain)
                                             : inner.scope_.home.at(inner_id);
  const auto written = [&](int index) -> int* {  // The producer's own slot on the same buffer.
    const int buffer = plan_.slots[index].buffer;
    const int producer = plan_.buffers[buffer].producer;
    if (producer <= plan_.splices[inner.splice_].opener) return nullptr;
    std::vector<int>& outputs = plan_.steps[producer].outputs;
    return &*std::find_if(outputs.begin(), outputs.end(),
                          [&](int slot) { return plan_.slots[slot].buffer == buffer; });
  };
  Slot slot = plan_.slots[from];
  const bool is_unclaimed = written(from) && plan_.slots[*written(from)].splice != splice_;
  if (anew || !is_unclaimed || !is_compact(slot.type.shape, slot.strides) ||
      slot.bytes() != plan_.buffers[slot.buffer].bytes) {
    from = inner.copy(inner_id, from, plain);
    slot = plan_.slots[from];
  }
  int& output = *written(from);
  if (slot.type != plan_.slots[output].type || slot.strides != plan_.slots[output].strides)
    plan_.steps[plan_.buffers[slot.buffer].producer].may_overwrite.clear();
  slot.value = id;
  return output = add_slot(std::move(slot));
}

int Placement::add_buffer(Buffer buffer) {
  plan_.buffers.push_back(std::move(buffer));
  return static_cast<int>(plan_.buffers.size()) - 1;
}

int Placement::add_slot(Slot slot) {
  const auto index = static_cast<int>(plan_.slots.size());
  if (slot.buffer != kNone && plan_.buffers[slot.buffer].kind != Buffer::kConstant) {
    slots_of_[slot.value].push_back(index);
    scope_.home.emplace(slot.value, index);
  }
  slot.splice = splice_;
  plan_.slots.push_back(std::move(slot));
  return index;
}

int Placement::find(ValueId id, Side side, std::optional<DType> dtype,
                    const Strides* strides) const {
  for (const int index : slots_of_.at(id)) {
    const Slot& slot = plan_.slots[index];
    if (side_of(index) == side && slot.stored == dtype.value_or(slot.stored) &&
        (!strides || same_strides(slot.type.shape, slot.strides, *strides))) {
      return index;
    }
  }
  return kNone;
}

Strides Placement::strides_on(ValueId id, Side side) const {
  const Operand& value = stage_[id];
  const Constant& constant = value.constant;
  const int here = constant ? kNone : find(id, side, {}, nullptr);
  const Strides& strides = constant        ? constant->strides
                           : here == kNone ? home_of(id).strides
                                           : plan_.slots[here].strides;
  // A conversion on the host, like a transfer, works on one run of elements.
  const bool stays = constant ? side == kHost && constant->aligned() : here != kNone;
  return stays && (side == kDevice || !is_half(value.dtype)) ? strides
                                                             : compacted(value.shape, strides);
}

DType Placement::dtype_on_device(ValueId id) const {
  const int here = stage_[id].constant ? kNone : find(id, kDevice, {}, nullptr);
  return here == kNone ? stage_[id].dtype : plan_.slots[here].stored;
}

bool Placement::is_widened(ValueId id) const {
  return !stage_[id].constant && is_half(stage_[id].dtype) && home_of(id).stored == DType::kFloat32;
}

int Placement::require(ValueId id, Side side, const Strides& strides, std::optional<DType> wanted,
                       bool any_alignment) {
  const DType dtype = wanted.value_or(stage_[id].dtype);
  if (stage_[id].constant) return add_constant(id, side, strides, dtype, any_alignment);
  if (const int ready = find(id, side, dtype, &strides); ready != kNone) {
    const bool aligned =
        side == kHost || plan_.slots[ready].offset % int64_t{kLibraryAlignment} == 0;
    return aligned || any_alignment ? ready : copy(id, ready, strides);
  }
  if (const int here = find(id, side, dtype, nullptr); here != kNone)
    return copy(id, here, strides);
  if (const int here = find(id, side, {}, nullptr); here != kNone) {
    if (side == kDevice) return copy(id, here, strides, dtype);
    return convert(id, require(id, kHost, strides, plan_.slots[here].stored), dtype);
  }
  // From the other side, in one piece and in the graph's dtype. Any change of layout is the
  // device's work.
  const Strides sent = compacted(stage_[id].shape, side == kHost ? strides : strides_on(id, side));
  transfer(id, require(id, side == kHost ? kDevice : kHost, sent, {}, true));
  return require(id, side, strides, dtype);
}

int Placement::add_constant(ValueId id, Side side, const Strides& strides, DType dtype,
                            bool any_alignment) {
  const Constant& constant = stage_[id].constant;
  Slot slot{id, kNone, {constant->dtype, constant->shape}, strides, dtype};
  Buffer buffer{.kind = Buffer::kConstant, .side = side, .bytes = slot.bytes()};
  if (side == kHost && dtype == constant->dtype && (any_alignment || constant->aligned()) &&
      same_strides(constant->shape, constant->strides, strides)) {
    buffer.data = {constant, constant->data};
  } else {
    buffer.data =
        weights_as(constant, strides, side == kDevice ? target_.device() : nullptr, dtype);
  }
  slot.buffer = add_buffer(std::move(buffer));
  return add_slot(std::move(slot));
}

int Placement::add_packed(ValueId id) {
  return add_slot({id, kNone, {stage_[id].dtype, stage_[id].shape}});
}

int Placement::add_result(ValueId id, Side side, Strides strides, DType stored) {
  Slot slot{id, kNone, {stage_[id].dtype, stage_[id].shape}, std::move(strides), stored};
  slot.buffer = add_buffer(
      {.side = side, .bytes = slot.bytes(), .producer = static_cast<int>(plan_.steps.size())});
  return add_slot(std::move(slot));
}

std::vector<int> Placement::add_joint_results(const std::vector<ValueId>& ids,
                                              const Kernel& kernel) {
  const DType stored = kernel.writes[0];
  const int buffer = add_buffer({.side = kDevice,
                                 .bytes = byte_count({stored, {kernel.joint_elements}}),
                                 .producer = static_cast<int>(plan_.steps.size())});
  std::vector<int> slots;
  for (const auto& [shape, strides, offset] : kernel.joint) {
    const ValueId id = ids[slots.size()];
    slots.push_back(add_slot({id,
                              buffer,
                              {stage_[id].dtype, shape},
                              strides,
                              stored,
                              kNone,
                              offset * static_cast<int64_t>(size_of(stored))}));
  }
  return slots;
}

int Placement::add_dynamic_result(ValueId id) {
  const int buffer = add_buffer(
      {.kind = Buffer::kBoundary, .value = id, .producer = static_cast<int>(plan_.steps.size())});
  return add_slot(
      {.value = id, .buffer = buffer, .type = {stage_.graph().values[id].dtype}, .dynamic = true});
}

/// Adds a step that makes a further slot of a value, and returns that.
int Placement::insert(Step step, ValueId id, int from, Side to, const Strides& strides,
                      DType stored) {
  if (step.name.empty()) step.name = lower_case(step.op) + ":" + plan_.name_of(plan_.slots[from]);
  step.splice = splice_;
  step.inputs = {from};
  step.outputs = {add_result(id, to, strides, stored)};
  plan_.steps.push_back(std::move(step));
  return plan_.steps.back().outputs[0];
}

int Placement::copy(ValueId id, int from, const Strides& strides, std::optional<DType> dtype) {
  const Slot source = plan_.slots[from];
  const DType stored = dtype.value_or(source.stored);
  KernelRequest request;
  request.op = fused::kCopy;
  request.inputs = {{true, source.stored, source.type.shape, source.strides, nullptr}};
  request.outputs = {{stored, source.type.shape}};
  request.copy_strides = strides;
  KernelChoice choice = choose_kernel(std::move(request), side_of(from), target_);
  if (!choice.kernel)
    throw unsupported("cannot copy {}: {}", source.type, join(choice.declined, "; "));
  Step step;
  step.run = std::move(choice.kernel->run);
  step.side = side_of(from);
  step.op = stored == source.stored ? "Copy" : "Convert";
  step.kernel = std::move(choice.name);
  if (const auto view = rearranged_by_.find(from);
      view != rearranged_by_.end() && copied_views_.insert(view->second).second) {
    step.main = step.costliest = view->second;
    step.nodes = {view->second};
    step.name = stage_.graph().nodes[step.main].name;
    step.op = stage_.graph().nodes[step.main].op->name;
  }
  return insert(std::move(step), id, from, side_of(from), strides, stored);
}

int Placement::convert(ValueId id, int from, DType dtype) {
  const Slot source = plan_.slots[from];
  Step step;
  step.run = conversion(source.stored, dtype, element_count(source.type.shape));
  step.op = "Convert";
  step.kernel = "highway.cast";
  return insert(std::move(step), id, from, kHost, source.strides, dtype);
}

int Placement::transfer(ValueId id, int from) {
  const Slot source = plan_.slots[from];
  const bool uploads = side_of(from) == kHost;
  Step step;
  step.run = [uploads, device = target_.device(), bytes = source.bytes()](const KernelArgs& args) {
    if (bytes == 0) return;
    uploads ? device->upload(args.outputs[0], args.inputs[0], bytes)
            : device->download(args.outputs[0], args.inputs[0], bytes);
  };
  step.side = kDevice;
  step.transfers = true;
  step.op = uploads ? "Upload" : "Download";
  step.kernel = "transfer";
  return insert(std::move(step), id, from, uploads ? kDevice : kHost, source.strides,
                source.stored);
}

void Placement::add_alias(ValueId id, ValueId widened) {
  Slot slot = home_of(widened);
  slot.value = id;
  slot.type.dtype = slot.stored;
  add_slot(std::move(slot));
}

void Placement::add_view(NodeId id) {
  const ResolvedNode& node = stage_.graph().nodes[id];
  OpContext op = stage_.context(id);
  Shapes shapes;
  for (const ValueId output : node.outputs) shapes.push_back(stage_[output].shape);
  const bool rearranges = node.op->view != reshaped_view && !node.op->views_each_input;
  for (int i = 0; i < op.output_count; ++i) {
    const int input = node.op->views_each_input ? i : 0;
    const ValueId source = node.inputs[input];
    // Where the node is meant to run, so that a broadcast is not copied across; but never by
    // bringing a value back from the device.
    const bool on_device = target_.wants_device(node) || find(source, kHost, {}, nullptr) == kNone;
    const Side side = on_device ? kDevice : kHost;
    Strides& strides = op.inputs[input].strides;
    const int here = find(source, side, {}, nullptr);
    const DType stored = here == kNone ? op.dtype(input) : plan_.slots[here].stored;
    strides = here == kNone ? strides_on(source, side) : plan_.slots[here].strides;
    std::optional<View> view = node.op->view(op, shapes, i);
    if (!view) {
      strides = row_major(op.shape(input));
      view = node.op->view(op, shapes, i);
    }
    if (!view) throw internal_error("{} cannot view a row-major tensor", node.label());
    const int from = require(source, side, strides, stored, true);
    Slot slot = plan_.slots[from];
    slot.value = node.outputs[i];
    slot.type.shape = shapes[i];
    slot.strides = std::move(view->strides);
    if (element_count(shapes[i]) > 0) {
      slot.offset += view->offset * static_cast<int64_t>(size_of(stored));
    }
    const int index = add_slot(std::move(slot));

    if (rearranges) {
      rearranged_by_[index] = id;
    } else if (rearranged_by_.contains(from)) {
      rearranged_by_.emplace(index, rearranged_by_.at(from));
    }
  }
}

void Placement::export_value(ValueId id) {
  const Operand* value = stage_.find(id);
  if (!value) return;  // Its kernel makes it, or it waits for an input.
  if (value->constant) {
    plan_.constant_outputs.emplace_back(id, value->constant);
    return;
  }
  const Strides strides = row_major(value->shape);
  int slot = require(id, boundary_side(id), strides);
  const Buffer& shared = plan_.buffers[plan_.slots[slot].buffer];
  if (shared.kind != Buffer::kArena || shared.bytes != plan_.slots[slot].bytes()) {
    slot = copy(id, slot, strides);
  }
  Buffer& buffer = plan_.buffers[plan_.slots[slot].buffer];
  buffer.kind = Buffer::kBoundary;
  buffer.value = id;
  plan_.boundaries.push_back(slot);
}

}  // namespace opscope
