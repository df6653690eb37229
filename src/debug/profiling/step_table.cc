#include "debug/profiling/step_table.h"

#include <algorithm>

#include "debug/profiling/machine.h"
#include "debug/profiling/modules.h"
#include "graph/ops/decoders.h"

namespace opscope {
namespace {

std::vector<StepTensor> describe_slots(const Plan& plan, const std::vector<int>& slots) {
  std::vector<StepTensor> tensors;
  for (const int index : slots) {
    if (index == kNone) continue;
    const Slot& slot = plan.slots[index];
    tensors.push_back({plan.name_of(slot), slot.type,
                       slot.buffer == kNone ? "packed"
                       : slot.dynamic       ? "dynamic"
                                            : describe_layout(slot.type.shape, slot.strides),
                       slot.stored == slot.type.dtype ? "" : to_string(slot.stored)});
  }
  return tensors;
}

/// Whether an op takes only some rows of this input.
bool is_table(const std::string& op, int64_t input) {
  if (op == "GroupQueryAttention")
    return input == GroupedAttention::kCos || input == GroupedAttention::kSin;
  return op.starts_with("Gather") && (input == 0 || (op == "GatherBlockQuantized" && input > 1));
}

/// What the step must read and write at least: a broadcast counts once, and of a table that is
/// gathered from, only the rows taken.
void count_traffic(const Plan& plan, const Step& step, StepInfo& info) {
  const auto bytes = [&](int index) -> int64_t {
    if (index == kNone || plan.slots[index].dynamic) return 0;
    TensorType type{plan.slots[index].stored, plan.slots[index].type.shape};
    const Strides& strides = plan.slots[index].strides;
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      if (strides[axis] == 0) type.shape[axis] = std::min<int64_t>(type.shape[axis], 1);
    }
    const auto count = static_cast<int64_t>(byte_count(type));
    return plan.slots[index].buffer == kNone && is_nibble(type.dtype) ? count / 2 : count;
  };
  for (const int slot : step.outputs) info.bytes += bytes(slot);
  for (const int slot : step.inputs) {
    if (slot == kNone) continue;
    const bool table =
        is_table(info.op, std::ranges::find(step.inputs, slot) - step.inputs.begin());
    const int64_t read = table ? std::min(bytes(slot), bytes(step.outputs[0])) : bytes(slot);
    const int buffer = plan.slots[slot].buffer;
    info.bytes += read;
    if (buffer == kNone || plan.buffers[buffer].kind == Buffer::kConstant)
      info.weight_bytes += read;
  }
}

/// A cache that grows in place is planned as full. This gives a step's tensors, traffic and work
/// the length that it has now.
void follow_fill(const CacheFill& fill, const Step& step, StepInfo& info) {
  const int64_t tokens = fill.total - fill.past;
  bool is_long = false;
  for (std::vector<StepTensor>* tensors : {&info.inputs, &info.outputs}) {
    for (StepTensor& tensor : *tensors) {
      Shape& shape = tensor.type.shape;
      const auto planned = static_cast<int64_t>(byte_count(tensor.type));
      const bool is_past = step.appends && tensors == &info.inputs &&
                           std::ranges::count(shape, fill.capacity - tokens) > 0 &&
                           shape.size() == info.outputs.back().type.shape.size();
      const auto length =
          std::ranges::find(shape, is_past ? fill.capacity - tokens : fill.capacity);
      if (length == shape.end()) continue;
      is_long = true;
      *length = is_past ? fill.past : fill.total;
      // A past is not read apart from its present, and a Concat writes only the new tokens.
      const int64_t moved = is_past ? 0 : step.op == "Concat" ? tokens : fill.total;
      info.bytes -= planned - planned / fill.capacity * moved;
    }
  }
  if (!is_long) return;
  const auto scaled = [&](int64_t flops) {
    const int64_t unseen =
        step.appends ? tokens / 2 : 0;  // GroupQueryAttention counts what is causal.
    return flops / (fill.capacity - unseen) * (fill.total - unseen);
  };
  info.flops = scaled(info.flops);
  info.kernel_flops = scaled(info.kernel_flops);
}

StepInfo describe_step(const Runner& runner, const Plan& plan, const Step& step) {
  const ResolvedGraph& graph = runner.graph();
  StepInfo info;
  info.name = step.name;
  for (const NodeId id : step.nodes) {
    info.nodes.push_back(graph.nodes[id].name);
    info.ops.push_back(graph.nodes[id].op->name);
  }
  info.op = step.op;
  info.kernel = step.kernel;
  info.device = step.side == kDevice ? runner.target().device()->name() : "cpu";
  if (runner.parent()) info.parent = runner.parent()->name;
  if (step.splice != kNone) {
    const Splice& around = plan.splices[step.splice];
    info.parent = plan.steps[around.opener].name;
    info.part_of = graph.nodes[around.node].name;
    for (const NodeId id : step.parts) info.ops.push_back(around.graph->nodes[id].op->name);
  }
  const Splice* opened = step.opens == kNone ? nullptr : &plan.splices[step.opens];
  info.inputs = describe_slots(plan, opened ? opened->inputs : step.inputs);
  info.outputs = describe_slots(plan, opened ? opened->outputs : step.outputs);
  if (step.multiplies != DType::kFloat32)
    info.precision = step.multiplies == DType::kInt8      ? "int8"
                     : step.multiplies == DType::kFloat16 ? "fp16"
                                                          : "bf16";
  info.flops = step.flops;
  info.kernel_flops = step.kernel_flops;
  count_traffic(plan, step, info);
  if (const CacheFill* fill = runner.target().cache(); fill && !opened)
    follow_fill(*fill, step, info);
  if (step.main != kNone && graph.nodes[step.main].op->compiled) {
    const Attributes& attrs = graph.nodes[step.main].source->attrs;
    for (const auto& entry : attrs.entries())
      info.attributes[entry.first] = AttributeReader(attrs).text(entry.first);
  }
  info.declined = step.declined;
  return info;
}

}  // namespace

void StepTable::begin(Runner& runner, const Plan& plan) {
  const auto [entry, added] = rows_of_plan_.try_emplace(plan.id, plan.steps.size(), kNone);
  running_.push_back(&entry->second);
  if (!added) return;
  memory_.add(runner, plan);
  const ResolvedGraph& graph = runner.graph();
  for (const auto& [id, elision] : plan.elided) {
    fates_.emplace(&graph.nodes[id], elision == Elision::kConstant ? "constant"
                                     : elision == Elision::kView   ? "view"
                                                                   : "unused");
  }
  for (const Step& step : plan.steps) {
    for (const NodeId id : step.nodes) fates_[&graph.nodes[id]] = nullptr;
  }
}

void StepTable::end(Runner& /*runner*/, const Plan& /*plan*/) { running_.pop_back(); }

int StepTable::find_row(const Runner& runner, const Plan& plan, int step) {
  StepInfo info = describe_step(runner, plan, plan.steps[step]);
  // One tensor may be copied twice in a plan, so a name may have several rows.
  std::vector<int>& namesakes = rows_by_name_[{&runner, plan.stage, info.name}];
  for (const int row : namesakes) {
    if (std::exchange(last_plan_of_row_[row], plan.id) != plan.id) return row;
  }
  const NodeId main = plan.node_of(plan.steps[step]);
  if (info.device == "cpu" && !info.declined.empty() && main != kNone &&
      runner.target().wants_device(runner.graph().nodes[main])) {
    fallbacks_[info.declined[0]].push_back(info.name);
  }
  if (main != kNone) {
    std::vector<std::string>& modules = modules_[&runner.graph()];
    if (modules.empty()) modules = modules_of(runner.graph());
    info.module = modules[plan.steps[step].splice == kNone ? plan.steps[step].costliest : main];
  }
  info.live_bytes = memory_.live_bytes(plan, step);
  if (!namesakes.empty()) info.name += strf("#{}", namesakes.size() + 1);
  namesakes.push_back(static_cast<int>(rows_.size()));
  last_plan_of_row_.push_back(plan.id);
  rows_.push_back(std::move(info));
  return namesakes.back();
}

void StepTable::list_elided(const Program& program, std::vector<ElidedNode>& list) const {
  const ResolvedGraph& graph = *program.graph;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const ResolvedNode& node = graph.nodes[id];
    const char* reason = "not run";
    if (program.stage_of[id] == Program::kFolded) reason = "constant";
    if (program.stage_of[id] == Program::kUnused) reason = "unused";
    if (const auto fate = fates_.find(&node); fate != fates_.end()) reason = fate->second;
    if (reason) list.push_back({node.name, node.op->name, reason});
    if (const auto inner = program.subprograms.find(id); inner != program.subprograms.end()) {
      for (const auto& subprogram : inner->second) list_elided(*subprogram, list);
    }
  }
}

void StepTable::describe(const GraphExecutor::Impl& executor, ReportHeader& header) const {
  const Runner& runner = executor.runner();
  header.model = executor.model().impl().source;
  header.machine = describe_machine(executor.target().device());
  header.memory = memory_.summary(executor.graph());
  header.device = executor.target().options().device;
  header.threads = executor.target().options().threads;
  header.options = describe_options(executor.target().options());
  for (const ValueId id : runner.graph().inputs) {
    if (!runner.frame().is_fresh(id)) continue;
    header.inputs.push_back(
        {runner.graph().values[id].name, runner.frame().held(id).type(), "row-major"});
    const CacheFill* fill = executor.target().cache();
    Shape& shape = header.inputs.back().type.shape;
    if (!fill) continue;
    if (shape.size() > 2)
      std::ranges::replace(shape, fill->capacity - (fill->total - fill->past), fill->past);
    std::ranges::replace(shape, fill->capacity, fill->total);
  }
  list_elided(runner.program(), header.elided);
  for (const auto& [reason, steps] : fallbacks_) {
    header.warnings.push_back(strf("{} ran on the CPU: {}", quoted_list(steps, 2), reason));
  }
  for (std::size_t i = executor.graph().inputs.size(); i < runner.graph().inputs.size(); ++i) {
    header.warnings.push_back(strf("tensor '{}' is replaced, so no step is fused across it",
                                   runner.graph().values[runner.graph().inputs[i]].name));
  }
}

PlanReport describe_plan(GraphExecutor::Impl& executor) {
  StepTable recorder;
  Runner& runner = executor.runner();
  if (runner.program().stages.size() > 1 || !runner.program().subprograms.empty()) {
    executor.run({&recorder, true});  // Only a run can tell what follows a value-dependent shape.
  } else {
    executor.check_inputs();
    const Plan& plan = runner.bind(0);
    recorder.begin(runner, plan);
    for (int i = 0; i < std::ssize(plan.steps); ++i) recorder.before(runner, plan, i);
  }
  PlanReport report;
  recorder.describe(executor, report);
  report.steps = recorder.rows();
  return report;
}

}  // namespace opscope
