#include "planner/plan.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "executor/emulation.h"
#include "planner/fusion.h"
#include "planner/placement.h"
#include "planner/poison.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

void round_outputs(Kernel& kernel, const std::vector<TensorType>& outputs, DType to) {
  kernel.run = [run = std::move(kernel.run), outputs, to](const KernelArgs& args) {
    run(args);
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (outputs[i].dtype == DType::kFloat32)
        round_floats(args.out(i), element_count(outputs[i].shape), to);
    }
  };
}

class Planner {
 public:
  Planner(Plan& plan, const Program& program, const Target& target)
      : plan_(plan),
        target_(target),
        graph_(*program.graph),
        stage_(program, plan.stage, plan.key),
        placement_(plan, stage_, target) {}

  void add_steps() {
    upload_inputs();
    for (const Group& group : fuse(stage_, target_)) add_group(group);
    for (const ValueId id : stage_.stage().outputs) placement_.export_value(id);
  }

  void account_for_other_nodes() {
    for (const NodeId id : views_) {
      if (!placement_.was_copied(id)) plan_.elided.emplace_back(id, Elision::kView);
    }
    for (const NodeId id : stage_.unused()) plan_.elided.emplace_back(id, Elision::kUnused);
    for (const NodeId id : stage_.folded()) {
      plan_.elided.emplace_back(id, Elision::kConstant);
      for (const ValueId output : graph_.nodes[id].outputs)
        plan_.folded[output] = stage_[output].constant;
    }
  }

 private:
  /// Before any kernel, so that the kernels form one stretch that can be recorded.
  void upload_inputs() {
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

  Side preferred_side(const Group& group) const {
    return target_.wants_device(graph_.nodes[group.main]) ? kDevice : kHost;
  }

  void add_group(const Group& group) {
    if (group.nodes.size() + group.bypassed.size() > 1 && try_step(group, preferred_side(group)))
      return;
    for (const Group& part : group.parts) add_group(part);
    if (!group.parts.empty()) return;
    for (const NodeId id : group.nodes) add_node(id);
  }

  void add_node(NodeId id) {
    const Op& op = *graph_.nodes[id].op;
    if (op.view && (!op.is_view || op.is_view(stage_.context(id)))) {
      placement_.add_view(id);
      views_.push_back(id);
      return;
    }
    const Group group = Group::of(graph_, id);
    std::vector<std::string> declined;
    if (preferred_side(group) == kHost || !try_step(group, kDevice, &declined)) {
      try_step(group, kHost, &declined);
    }
  }

  KernelRequest request_for(const Group& group, Side side, int first_placed = 0) const {
    KernelRequest request;
    static_cast<OpContext&>(request) = stage_.context(group.main, group.inputs);
    request.op = group.op;
    request.resolved = &graph_.nodes[group.main];
    static_cast<Fused&>(request) = group;
    for (const Group& part : group.parts)
      request.parts.push_back(request_for(part, side, request.parts.empty() ? 0 : 1));
    for (int i = first_placed; i < request.input_count(); ++i) {
      if (request.has(i)) request.inputs[i].strides = placement_.strides_on(group.inputs[i], side);
    }
    for (const ValueId id : group.outputs) {
      const Operand* output = stage_.find(id);
      request.outputs.push_back({graph_.values[id].dtype, output ? output->shape : Shape{}});
    }
    return request;
  }

  static bool has_no_work(const KernelRequest& request) {
    return request.resolved->op->shapes && !request.resolved->has_side_effects &&
           std::all_of(request.outputs.begin(), request.outputs.end(),
                       [](const TensorType& type) { return element_count(type.shape) == 0; });
  }

  bool try_step(const Group& group, Side side, std::vector<std::string>* declined = nullptr) try {
    KernelRequest request = request_for(group, side);
    for (const TensorType& type : request.outputs) byte_count(type);  // Before any work on it.
    Step step;
    if (declined) step.declined = *declined;
    std::optional<Kernel> kernel;
    if (has_no_work(request)) {
      kernel.emplace().run = [](const KernelArgs&) {};
      step.kernel = "none";
      step.side = side;
      for (int i = 0; i < request.input_count(); ++i)
        kernel->input(i).packed = request.inputs[i].constant != nullptr;
    } else {
      kernel = choose_kernel(request, side, target_, step);
    }
    if (declined) *declined = step.declined;
    if (!kernel) return false;

    connect(step, group, request, *kernel);
    if (graph_.rounds_to && request.resolved->op->shapes)
      round_outputs(*kernel, request.outputs, *graph_.rounds_to);
    step.run = std::move(kernel->run);
    step.scratch_bytes = kernel->scratch_bytes;
    step.main = group.main;
    step.op = group.spells.empty() ? request.resolved->op->name : group.spells;
    step.nodes = group.nodes;
    step.bypassed = group.bypassed;
    step.costliest = group.main;
    int64_t most = flops_of(group.main);
    for (const NodeId id : group.nodes) {
      const int64_t flops = flops_of(id);
      step.flops += flops;
      if (flops > most) step.costliest = id;
      most = std::max(most, flops);
    }
    step.kernel_flops = std::llround(static_cast<double>(step.flops) * kernel->flop_share);
    plan_.steps.push_back(std::move(step));
    return true;
  } catch (const std::exception&) {
    throw current_error().within(graph_.nodes[group.main].label());
  }

  void connect(Step& step, const Group& group, const KernelRequest& request, Kernel& kernel) {
    for (int i = 0; i < request.input_count(); ++i) {
      const ValueId id = group.inputs[i];
      const Kernel::Input& use = kernel.input(i);
      if (id == kNone) {
        step.inputs.push_back(kNone);
      } else if (use.packed) {
        step.inputs.push_back(placement_.add_packed(id));
      } else {
        step.inputs.push_back(placement_.require(
            id, step.side, use.strides ? *use.strides : row_major(request.shape(i)),
            use.any_alignment));
        if (use.in_place) step.may_overwrite.push_back(i);
      }
    }
    for (std::size_t i = 0; i < group.outputs.size(); ++i) {
      const ValueId id = group.outputs[i];
      const bool own_layout = i == 0 && kernel.output_strides;
      step.outputs.push_back(!stage_.find(id)
                                 ? placement_.add_dynamic_result(id)
                                 : placement_.add_result(id, step.side,
                                                         own_layout ? *kernel.output_strides
                                                                    : row_major(stage_[id].shape)));
    }
  }

  int64_t flops_of(NodeId id) const {
    const ResolvedNode& node = graph_.nodes[id];
    return node.op->shapes ? node.op->flops_of(stage_.context(id), {stage_[node.outputs[0]].shape})
                           : 0;
  }

  Plan& plan_;
  const Target& target_;
  const ResolvedGraph& graph_;
  BoundStage stage_;
  Placement placement_;
  std::vector<NodeId> views_;
};

}  // namespace

std::string Plan::name_of(const ResolvedGraph& graph, const Step& step) const {
  if (step.main != kNone) return graph.nodes[step.main].name;
  return lower_case(step.op) + ":" + graph.values[slots[step.inputs[0]].value].name;
}

Plan make_plan(const Program& program, int stage, std::vector<Operand> inputs,
               const Target& target) {
  static std::atomic<std::uint64_t> plans_made = 0;
  Plan plan;
  plan.id = ++plans_made;
  plan.stage = stage;
  plan.key = std::move(inputs);
  Planner planner(plan, program, target);
  planner.add_steps();
  planner.account_for_other_nodes();
  plan_memory(plan);
  check_no_overlap(plan);
  poison_if_asked(plan);
  return plan;
}

}  // namespace opscope
