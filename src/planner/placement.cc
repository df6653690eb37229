#include "planner/placement.h"

#include <algorithm>

#include "graph/ops/definitions.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/reference/reference.h"
#include "kernels/tvm/library.h"
#include "kernels/weight_cache.h"
#include "planner/composite.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

Strides compacted(const Shape& shape, const Strides& strides) {
  return strides_in_order(shape, memory_order(shape, strides));
}

std::string tuning_key(const KernelRequest& request) {
  std::vector<Shape> inputs(request.inputs.size());
  for (int i = 0; i < request.input_count(); ++i) inputs[i] = request.shape(i);
  return step_key(request.resolved->op->name, inputs, request.output_shape());
}

/// The first that accepts, starting with the one called `chosen`.
std::optional<Kernel> first_kernel(KernelRequest& request, Side side, const Target& target,
                                   const std::string& chosen, Step& step) {
  request.threads = target.options().threads;
  request.device = side == kDevice ? target.device() : nullptr;
  step.side = side;
  if (request.resolved && request.resolved->op->compiled) {
    step.kernel = "tvm";
    return prepare_compiled(request);
  }
  if (target.options().kernels == Kernels::kFast) {
    // A program's own op may have the name of a built-in one, but never its kernels. In the
    // default domain no such name has a device kernel, so one that is found is the op's own.
    const bool custom = request.resolved && request.resolved->op->custom &&
                        (side == kHost || !request.resolved->op->domain.empty());
    const auto& entries =
        (side == kDevice ? target.device_kernels() : cpu_kernels()).find(custom ? "" : request.op);
    std::vector<std::reference_wrapper<const KernelRegistry::Entry>> order(entries.begin(),
                                                                           entries.end());
    const auto first = std::find_if(order.begin(), order.end(),
                                    [&](const auto& entry) { return entry.get().name == chosen; });
    if (first != order.end()) std::rotate(order.begin(), first, first + 1);
    for (const KernelRegistry::Entry& entry : order) {
      request.chosen = entry.name == chosen;
      KernelOrReason answer = entry.prepare(request);
      if (Kernel* kernel = std::get_if<Kernel>(&answer)) {
        step.kernel = entry.name + (kernel->variant.empty() ? "" : "/" + kernel->variant);
        return std::move(*kernel);
      }
      const std::string& reason = std::get<std::string>(answer);
      if (!reason.empty()) step.declined.push_back(entry.name + ": " + reason);
    }
    if (std::optional<NamedKernel> widened =
            side == kHost && !custom ? prepare_widened(request) : std::nullopt) {
      step.kernel = widened->name;
      step.declined.clear();
      return std::move(widened->kernel);
    }
    if (side == kDevice && entries.empty()) {
      step.declined.push_back(strf("{}: no kernel for {}", target.device()->name(), request.op));
    }
  }
  if (side == kDevice || (request.op.starts_with('<') && request.op != fused::kCopy)) {
    return std::nullopt;
  }
  if (request.resolved && request.resolved->op->expand) {
    Kernel kernel = prepare_composite(request, target);
    const bool plain = target.options().kernels == Kernels::kReference;
    step.kernel =
        plain ? "reference" : "composite/" + (kernel.variant.empty() ? "copy" : kernel.variant);
    return kernel;
  }
  step.kernel = request.resolved && request.resolved->op->custom ? "custom" : "reference";
  return prepare_reference(request);
}

}  // namespace

std::optional<Kernel> choose_kernel(KernelRequest& request, Side side, const Target& target,
                                    Step& step) {
  Tuning& tuning = target.tuning();
  if (tuning.empty() || !request.resolved) return first_kernel(request, side, target, "", step);
  const std::string key = tuning_key(request);
  std::optional<Kernel> kernel = first_kernel(request, side, target, tuning.kernel_for(key), step);
  if (kernel) tuning.note_step(key, step.kernel, step.declined);
  return kernel;
}

Placement::Placement(Plan& plan, const BoundStage& stage, const Target& target)
    : plan_(plan), stage_(stage), target_(target) {
  for (const ValueId id : stage.stage().inputs) {
    const Operand* input = stage.find(id);
    if (!input || input->constant) continue;
    const TensorType type{input->dtype, input->shape};
    const int buffer =
        add_buffer({.kind = Buffer::kBoundary, .bytes = byte_count(type), .value = id});
    plan_.boundaries.push_back(add_slot({id, buffer, type, row_major(type.shape)}));
  }
}

int Placement::add_buffer(Buffer buffer) {
  plan_.buffers.push_back(std::move(buffer));
  return static_cast<int>(plan_.buffers.size()) - 1;
}

int Placement::add_slot(Slot slot) {
  const auto index = static_cast<int>(plan_.slots.size());
  if (slot.buffer != kNone && plan_.buffers[slot.buffer].kind != Buffer::kConstant) {
    slots_of_[slot.value].push_back(index);
    plan_.home.emplace(slot.value, index);
  }
  plan_.slots.push_back(std::move(slot));
  return index;
}

int Placement::find(ValueId id, Side side, const Strides* strides) const {
  for (const int index : slots_of_.at(id)) {
    const Slot& slot = plan_.slots[index];
    if (side_of(index) == side &&
        (!strides || same_strides(slot.type.shape, slot.strides, *strides))) {
      return index;
    }
  }
  return kNone;
}

Strides Placement::strides_on(ValueId id, Side side) const {
  const Operand& value = stage_[id];
  if (const Constant& constant = value.constant) {
    if (side == kHost && constant->aligned()) return constant->strides;
    return compacted(value.shape, constant->strides);
  }
  const int here = find(id, side, nullptr);
  if (here != kNone) return plan_.slots[here].strides;
  return compacted(value.shape, plan_.slots[plan_.home.at(id)].strides);
}

int Placement::require(ValueId id, Side side, const Strides& strides, bool any_alignment) {
  if (stage_[id].constant) return add_constant(id, side, strides, any_alignment);
  if (const int ready = find(id, side, &strides); ready != kNone) {
    const bool aligned =
        side == kHost || plan_.slots[ready].offset % int64_t{kLibraryAlignment} == 0;
    return aligned || any_alignment ? ready : copy(ready, strides);
  }
  if (const int here = find(id, side, nullptr); here != kNone) return copy(here, strides);
  // From the other side, in one piece. Any change of layout is the device's work.
  const Strides sent = side == kHost ? strides : strides_on(id, side);
  transfer(require(id, side == kHost ? kDevice : kHost, sent, true));
  return require(id, side, strides);
}

int Placement::add_constant(ValueId id, Side side, const Strides& strides, bool any_alignment) {
  const Constant& constant = stage_[id].constant;
  const TensorType type{constant->dtype, constant->shape};
  Buffer buffer{.kind = Buffer::kConstant, .side = side, .bytes = byte_count(type)};
  if (side == kHost && (any_alignment || constant->aligned()) &&
      same_strides(type.shape, constant->strides, strides)) {
    buffer.data = {constant, constant->data};
  } else {
    buffer.data = weights_as(constant, strides, side == kDevice ? target_.device() : nullptr);
  }
  return add_slot({id, add_buffer(std::move(buffer)), type, strides});
}

int Placement::add_packed(ValueId id) {
  return add_slot({id, kNone, {stage_[id].dtype, stage_[id].shape}});
}

int Placement::add_result(ValueId id, Side side, Strides strides) {
  const TensorType type{stage_[id].dtype, stage_[id].shape};
  const int buffer = add_buffer(
      {.side = side, .bytes = byte_count(type), .producer = static_cast<int>(plan_.steps.size())});
  return add_slot({id, buffer, type, std::move(strides)});
}

int Placement::add_dynamic_result(ValueId id) {
  const int buffer = add_buffer(
      {.kind = Buffer::kBoundary, .value = id, .producer = static_cast<int>(plan_.steps.size())});
  return add_slot(
      {.value = id, .buffer = buffer, .type = {stage_.graph().values[id].dtype}, .dynamic = true});
}

int Placement::copy(int from, const Strides& strides) {
  const Slot source = plan_.slots[from];
  KernelRequest request;
  request.op = fused::kCopy;
  request.inputs = {{true, source.type.dtype, source.type.shape, source.strides, nullptr}};
  request.outputs = {source.type};
  request.copy_strides = strides;
  Step step;
  std::optional<Kernel> kernel = choose_kernel(request, side_of(from), target_, step);
  if (!kernel) throw unsupported("cannot copy {}: {}", source.type, join(step.declined, "; "));
  step.run = std::move(kernel->run);
  step.op = "Copy";
  if (const auto view = rearranged_by_.find(from);
      view != rearranged_by_.end() && copied_views_.insert(view->second).second) {
    step.main = step.costliest = view->second;
    step.nodes = {view->second};
    step.op = stage_.graph().nodes[step.main].op->name;
  }
  step.inputs = {from};
  step.outputs = {add_result(source.value, step.side, strides)};
  plan_.steps.push_back(std::move(step));
  return plan_.steps.back().outputs[0];
}

int Placement::transfer(int from) {
  const Slot source = plan_.slots[from];
  const bool uploads = side_of(from) == kHost;
  Step step;
  step.run = [uploads, device = target_.device(),
              bytes = byte_count(source.type)](const KernelArgs& args) {
    if (bytes == 0) return;
    uploads ? device->upload(args.outputs[0], args.inputs[0], bytes)
            : device->download(args.outputs[0], args.inputs[0], bytes);
  };
  step.side = kDevice;
  step.transfers = true;
  step.op = uploads ? "Upload" : "Download";
  step.kernel = "transfer";
  step.inputs = {from};
  step.outputs = {add_result(source.value, uploads ? kDevice : kHost, source.strides)};
  plan_.steps.push_back(std::move(step));
  return plan_.steps.back().outputs[0];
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
    const bool on_device = target_.wants_device(node) || find(source, kHost, nullptr) == kNone;
    const Side side = on_device ? kDevice : kHost;
    Strides& strides = op.inputs[input].strides;
    strides = strides_on(source, side);
    std::optional<View> view = node.op->view(op, shapes, i);
    if (!view) {
      strides = row_major(op.shape(input));
      view = node.op->view(op, shapes, i);
    }
    if (!view) throw internal_error("{} cannot view a row-major tensor", node.label());
    const int from = require(source, side, strides, true);
    Slot slot = plan_.slots[from];
    slot.value = node.outputs[i];
    slot.type.shape = shapes[i];
    slot.strides = std::move(view->strides);
    if (element_count(shapes[i]) > 0) {
      slot.offset += view->offset * static_cast<int64_t>(size_of(slot.type.dtype));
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
  int slot = require(id, kHost, strides);
  const Buffer& shared = plan_.buffers[plan_.slots[slot].buffer];
  if (shared.kind != Buffer::kArena || shared.bytes != byte_count(plan_.slots[slot].type)) {
    slot = copy(slot, strides);
  }
  Buffer& buffer = plan_.buffers[plan_.slots[slot].buffer];
  buffer.kind = Buffer::kBoundary;
  buffer.value = id;
  plan_.boundaries.push_back(slot);
}

}  // namespace opscope
