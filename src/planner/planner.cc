#include "planner/planner.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "planner/conversions.h"
#include "planner/kernel_choice.h"
#include "planner/poison.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

bool has_no_work(const KernelRequest& request) {
  return request.resolved->op->shapes && !request.resolved->has_side_effects &&
         std::all_of(request.outputs.begin(), request.outputs.end(),
                     [](const TensorType& type) { return element_count(type.shape) == 0; });
}

}  // namespace

void Planner::plan_stage() {
  placement_.import_inputs();
  upload_inputs();
  add_steps(plan_);
  for (const ValueId id : stage_.stage().outputs) placement_.export_value(id);
  for (const NodeId id : views_) {
    if (!placement_.was_copied(id)) plan_.elided.emplace_back(id, Elision::kView);
  }
  for (const NodeId id : stage_.unused()) plan_.elided.emplace_back(id, Elision::kUnused);
  for (const NodeId id : stage_.folded()) plan_.elided.emplace_back(id, Elision::kConstant);
}

void Planner::add_steps(Scope& scope) {
  for (const Group& group : fuse(stage_, target_)) add_group(group, {});
  for (const NodeId id : stage_.folded()) {
    for (const ValueId output : graph_.nodes[id].outputs)
      scope.folded[output] = stage_[output].constant;
  }
}

/// Before any kernel, so that the kernels form one stretch that can be recorded.
void Planner::upload_inputs() {
  for (const ValueId id : stage_.stage().inputs) {
    const Operand* input = stage_.find(id);
    const std::vector<NodeId>& readers = stage_.readers(id);
    const auto on_device = [&](NodeId reader) {
      return reader != kNone && graph_.nodes[reader].op->shapes &&
             target_.wants_device(graph_.nodes[reader]);
    };
    if (input && !input->constant && std::any_of(readers.begin(), readers.end(), on_device)) {
      placement_.require(id, kDevice, row_major(input->shape));
    }
  }
}

Side Planner::preferred_side(const Group& group) const {
  return target_.wants_device(graph_.nodes[group.main]) ? kDevice : kHost;
}

/// As one step if a kernel takes it. Otherwise its parts or nodes go one by one, and the main one
/// says why, with the reasons in `missed` for any larger group.
void Planner::add_group(const Group& group, Reasons missed) {
  missed.insert(missed.end(), group.near_misses.begin(), group.near_misses.end());
  if (group.nodes.size() + group.bypassed.size() > 1) {
    Reasons declined;
    if (try_step(group, preferred_side(group), declined, missed)) return;
    for (const std::string& reason : declined) missed.push_back(group.fusion + ": " + reason);
  }
  for (const Group& part : group.parts) add_group(part, std::exchange(missed, {}));
  if (!group.parts.empty()) return;
  for (const NodeId id : group.nodes) add_node(id, id == group.main ? missed : Reasons{});
}

void Planner::add_node(NodeId id, const Reasons& missed) {
  const ResolvedNode& node = graph_.nodes[id];
  if (stage_.fold_if_on_weights(id)) return;
  const bool cancels = node.op->qualified_name() == "Cast" && !node.op->custom &&
                       placement_.is_widened(node.inputs[0]) &&
                       stage_[node.outputs[0]].dtype == DType::kFloat32;
  if (cancels || (node.op->view && node.op->acts_as_view(stage_.context(id)))) {
    cancels ? placement_.add_alias(node.outputs[0], node.inputs[0]) : placement_.add_view(id);
    views_.push_back(id);
    return;
  }
  const Group group = Group::of(graph_, id);
  Reasons declined;
  if (preferred_side(group) == kDevice && try_step(group, kDevice, declined, missed)) return;
  if (try_step(group, kHost, declined, missed)) return;
  declined.insert(declined.end(), missed.begin(), missed.end());
  within(node.label(), [&] { splice(group, std::move(declined)); });
}

KernelRequest Planner::request_for(const Group& group, Side side, const Group* whole) const {
  KernelRequest request;
  static_cast<OpContext&>(request) = stage_.context(group.main, group.inputs);
  request.op = group.op;
  request.resolved = &graph_.nodes[group.main];
  static_cast<Fused&>(request) = group;
  for (const Group& part : group.parts) request.parts.push_back(request_for(part, side, &group));
  int64_t widened = 0;  // Less the elements that lie in 16 bits.
  for (int i = 0; i < request.input_count(); ++i) {
    const ValueId id = group.inputs[i];
    if (side == kDevice) request.stored.push_back(request.dtype(i));
    if (!request.has(i) || (whole && std::ranges::count(whole->inputs, id) == 0)) continue;
    if (side == kDevice) request.stored.back() = placement_.dtype_on_device(id);
    request.inputs[i].strides = placement_.strides_on(id, side);
    if (is_half(request.dtype(i)) && !request.inputs[i].constant)
      widened += element_count(request.shape(i)) * (placement_.is_widened(id) ? 1 : -1);
  }
  request.mostly_widened = widened > 0;
  request.leaves_stage = side == kDevice && splice_ == kNone && !group.outputs.empty() &&
                         std::ranges::count(stage_.readers(group.outputs[0]), kNone) > 0;
  for (const ValueId id : group.outputs) {
    const Operand* output = stage_.find(id);
    request.outputs.push_back({graph_.values[id].dtype, output ? output->shape : Shape{}});
  }
  return request;
}

Step Planner::step_for(const Group& group, Side side) const {
  const ResolvedNode& main = graph_.nodes[group.main];
  Step step;
  step.side = side;
  step.main = step.costliest = group.main;
  step.nodes = group.nodes;
  step.bypassed = group.bypassed;
  step.splice = splice_;
  step.name = main.name;
  step.op = group.spells.empty() ? main.op->name : group.spells;
  return step;
}

/// Adds the kernels' reasons to `declined`. A step lists those, and then the fusions `missed`.
bool Planner::try_step(const Group& group, Side side, Reasons& declined,
                       const Reasons& missed) try {
  const KernelRequest request = request_for(group, side);
  for (const TensorType& type : request.outputs) byte_count(type);  // Before any work on it.
  KernelChoice choice;
  if (has_no_work(request)) {
    choice.kernel.emplace().run = [](const KernelArgs&) {};
    choice.name = "none";
    for (int i = 0; i < request.input_count(); ++i)
      choice.kernel->input(i).packed = request.inputs[i].constant != nullptr;
  } else {
    choice = choose_kernel(request, side, target_);
  }
  declined.insert(declined.end(), choice.declined.begin(), choice.declined.end());
  if (!choice.kernel) return false;

  Kernel& kernel = *choice.kernel;
  Step step = step_for(group, side);
  step.run = std::move(kernel.run);
  step.multiplies = kernel.multiplies;
  step.appends = kernel.appends;
  step.scratch_bytes = kernel.scratch_bytes;
  step.kernel = std::move(choice.name);
  step.declined = declined;
  step.declined.insert(step.declined.end(), missed.begin(), missed.end());
  connect(step, group, request, kernel);
  int64_t most = flops_of(group.main);
  for (const NodeId id : group.nodes) {
    const int64_t flops = flops_of(id);
    step.flops += flops;
    if (flops > most) step.costliest = id;
    most = std::max(most, flops);
  }
  step.kernel_flops = std::llround(static_cast<double>(step.flops) * kernel.flop_share);
  plan_.steps.push_back(std::move(step));
  return true;
} catch (const std::exception&) {
  throw current_error().within(graph_.nodes[group.main].label());
}

/// Brings each input to where, and what, the kernel wants it, and gives each output storage.
void Planner::connect(Step& step, const Group& group, const KernelRequest& request,
                      Kernel& kernel) {
  for (int i = 0; i < request.input_count(); ++i) {
    const ValueId id = group.inputs[i];
    const Kernel::Input& use = kernel.input(i);
    if (id == kNone) {
      step.inputs.push_back(kNone);
    } else if (use.packed) {
      step.inputs.push_back(placement_.add_packed(id));
    } else {
      step.inputs.push_back(placement_.require(
          id, step.side, use.strides ? *use.strides : row_major(request.shape(i)), use.dtype,
          use.any_alignment));
      if (use.in_place) step.may_overwrite.push_back(i);
    }
  }
  if (!kernel.joint.empty()) {
    step.outputs = placement_.add_joint_results(group.outputs, kernel);
    return;
  }
  for (int i = 0; i < std::ssize(group.outputs); ++i) {
    const ValueId id = group.outputs[i];
    if (!stage_.find(id)) {
      step.outputs.push_back(placement_.add_dynamic_result(id));
      continue;
    }
    const auto& [dtype, shape] = request.outputs[i];
    const bool is_retyped =
        i < std::ssize(kernel.writes) && (is_half(dtype) || dtype == DType::kFloat32);
    step.outputs.push_back(placement_.add_result(
        id, step.side, i == 0 && kernel.output_strides ? *kernel.output_strides : row_major(shape),
        is_retyped ? kernel.writes[i] : dtype));
    round_result(step, i);
  }
}

/// If it lies in float32, and stands for 16 bits.
void Planner::round_result(Step& step, int output) const {
  const Slot& slot = plan_.slots[step.outputs[output]];
  const DType to =
      is_half(slot.type.dtype) ? slot.type.dtype : graph_.rounds_to.value_or(slot.stored);
  if (slot.stored == DType::kFloat32 && is_half(to))
    round_output(step.run, output, element_count(slot.type.shape), to);
}

int64_t Planner::flops_of(NodeId id) const {
  const ResolvedNode& node = graph_.nodes[id];
  return node.op->shapes ? node.op->flops_of(stage_.context(id), {stage_[node.outputs[0]].shape})
                         : 0;
}

Plan make_plan(const Program& program, int stage, std::vector<Operand> inputs, const Target& target,
               std::vector<ValueId> on_device) {
  static std::atomic<std::uint64_t> plans_made = 0;
  Plan plan;
  plan.id = ++plans_made;
  plan.stage = stage;
  plan.key = std::move(inputs);
  plan.on_device = std::move(on_device);
  plan.graph = program.graph;
  BoundStage bound(program, stage, plan.key);
  Planner(plan, kNone, bound, target).plan_stage();
  int pointers = 0;
  for (Step& step : plan.steps) {
    step.first_pointer = pointers;
    pointers += static_cast<int>(step.inputs.size() + step.outputs.size());
  }
  plan_memory(plan);
  check_no_overlap(plan);
  poison_if_asked(plan);
  return plan;
}

}  // namespace opscope
