#include "runtimes/steps/step_rows.h"

#include <algorithm>
#include <cmath>

#include "debug/profiling/groups.h"
#include "debug/profiling/modules.h"
#include "executor/input_tools.h"
#include "executor/model_impl.h"
#include "runtime/layout.h"

namespace opscope {
namespace {

/// What each node costs, from a plan in which nothing is fused.
struct NodeCosts {
  struct Cost {
    int64_t flops = 0;
    int64_t weight_bytes = 0;
    bool has_float_weights = false;
  };
  std::unordered_map<std::string, Cost> nodes;
  std::unordered_map<std::string, StepTensor> tensors;

  NodeCosts() = default;
  NodeCosts(const Model& model, const TensorMap& inputs) {
    const Program& program = *model.impl().program;
    const bool must_run = program.stages.size() > 1 || !program.subprograms.empty();
    DebugExecutor executor(
        model, {.kernels = must_run ? Kernels::kFast : Kernels::kReference, .fuse = false});
    for (const auto& [name, value] : inputs) executor.set_input_zero_copy(name, value);
    for (const StepInfo& step : executor.plan().steps) add(step);
  }

 private:
  void add(const StepInfo& step) {
    if (step.nodes.empty() && step.part_of.empty()) return;
    Cost& cost = nodes[step.nodes.empty() ? step.part_of : step.nodes[0]];
    cost.flops += step.flops;
    cost.weight_bytes += step.weight_bytes;
    cost.has_float_weights = step.inputs.size() > 1 && step.inputs[1].type.dtype == DType::kFloat32;
    for (const std::vector<StepTensor>* list : {&step.inputs, &step.outputs}) {
      for (const StepTensor& tensor : *list)
        tensors.emplace(tensor.name,
                        StepTensor{tensor.name, tensor.type,
                                   tensor.layout == "dynamic" ? "dynamic" : "row-major"});
    }
  }
};

/// Zeros of the types that the trace has for the outputs of nodes that opscope lacks.
TensorMap foreign_outputs(const SourceGraph& graph, const std::vector<ForeignKernel>& kernels,
                          const std::vector<Traced>& traced) {
  TensorMap tensors;
  for (const int node : graph.order()) {
    const Node& source = *graph[node].source;
    if (find_op(source.domain, source.op)) continue;
    for (std::size_t k = 0; k < kernels.size(); ++k) {
      const std::vector<TensorType>& types = kernels[k].output_types;
      if (traced[k].nodes.empty() || traced[k].nodes.back() != node) continue;
      for (std::size_t i = 0; i < std::min(types.size(), source.outputs.size()); ++i)
        tensors[source.outputs[i]] = untouched_zeros(types[i].dtype, types[i].shape);
    }
  }
  return tensors;
}

class RowWriter {
 public:
  RowWriter(const SourceGraph& graph, const NodeCosts& costs) : graph_(graph), costs_(costs) {
    std::vector<const Node*> nodes(graph.size());
    for (int i = 0; i < graph.size(); ++i) nodes[i] = graph[i].source;
    modules_ = modules_of(nodes);
  }

  StepInfo row(const ForeignKernel& kernel, const Traced& traced) const {
    StepInfo step{.name = kernel.name,
                  .op = traced.is_layout ? "Copy" : kernel.op,
                  .kernel = kernel.kernel.empty() ? kernel.op : kernel.kernel,
                  .device = device_of(kernel.provider),
                  .attributes = {{"runtime_name", kernel.name}, {"runtime_op", kernel.op}},
                  .precision = kernel.precision,
                  .provider = kernel.provider};
    if (traced.part_of != kNone) {
      step.part_of = graph_[traced.part_of].name;
      step.module = modules_[traced.part_of];
    }
    if (traced.nodes.empty()) {
      for (const TensorType& type : kernel.output_types) {
        step.outputs.push_back({"", type, "row-major"});
        if (traced.is_layout && kernel.op != "Reshape")
          step.bytes += 2 * static_cast<int64_t>(byte_count(type));
      }
      return step;
    }
    const int main =
        *std::ranges::max_element(traced.nodes, {}, [&](int node) { return rank(node, kernel); });
    step.name = graph_[main].name;
    step.module = modules_[main];
    const bool spells_out = traced.nodes.size() > 1 && !is_heavy(graph_[main].op()) &&
                            (find_op("", kernel.op) || find_op("com.microsoft", kernel.op)) &&
                            !kernel.op.starts_with("QLinear");
    if (!spells_out && !kernel.op.ends_with("Attention")) step.op = graph_[main].op();
    for (const int node : traced.nodes) add_node(node, traced.nodes, step);
    step.kernel_flops = step.flops;
    return step;
  }

 private:
  const NodeCosts::Cost& cost_of(int node) const {
    static const NodeCosts::Cost none;
    const auto found = costs_.nodes.find(graph_[node].name);
    return found == costs_.nodes.end() ? none : found->second;
  }

  std::tuple<bool, bool, bool, bool, int64_t> rank(int node, const ForeignKernel& kernel) const {
    const SourceGraph::Item& item = graph_[node];
    const bool holds_others = node + 1 < graph_.size() && graph_[node + 1].parent == node;
    return {holds_others && item.parent == kNone, is_heavy(item.op()), item.op() == kernel.op,
            !item.is_passive && !is_glue(item.op()), cost_of(node).flops};
  }

  /// Tensors are counted in the step's precision, which the source graph may not show.
  static int64_t as_stored(int64_t bytes, bool is_float32, const StepInfo& step) {
    if (!is_float32 || step.precision.empty() || step.precision == "fp32") return bytes;
    return bytes / (step.precision.ends_with("16") ? 2 : 4);
  }

  void add_tensor(const std::string& name, bool is_moved, std::vector<StepTensor>& list,
                  StepInfo& step) const {
    const auto found = costs_.tensors.find(name);
    if (found == costs_.tensors.end() || std::ranges::count(list, name, &StepTensor::name) > 0)
      return;
    list.push_back(found->second);
    const TensorType& type = found->second.type;
    if (is_moved)
      step.bytes +=
          as_stored(static_cast<int64_t>(byte_count(type)), type.dtype == DType::kFloat32, step);
  }

  void add_node(int node, const std::vector<int>& all, StepInfo& step) const {
    const SourceGraph::Item& item = graph_[node];
    const auto is_inside = [&](int other) { return std::ranges::count(all, other) > 0; };
    step.nodes.push_back(item.name);
    step.ops.push_back(item.op());
    const NodeCosts::Cost& cost = cost_of(node);
    const int64_t weight_bytes = as_stored(cost.weight_bytes, cost.has_float_weights, step);
    if (!is_glue(item.op()) || all.size() == 1) step.flops += cost.flops;
    step.weight_bytes += weight_bytes;
    step.bytes += weight_bytes;
    for (const std::string& name : item.source->inputs) {
      const int producer = graph_.producer_of(name);
      const bool is_weight = producer == kNone
                                 ? cost.weight_bytes > 0 && &name != item.source->inputs.data()
                                 : graph_[producer].is_passive;
      if (!is_inside(producer))
        add_tensor(name, !is_weight && !item.op().starts_with("Gather"), step.inputs, step);
    }
    if (!item.is_output && !item.readers.empty() && std::ranges::all_of(item.readers, is_inside))
      return;
    for (const std::string& name : item.source->outputs) add_tensor(name, true, step.outputs, step);
  }

  const SourceGraph& graph_;
  const NodeCosts& costs_;
  std::vector<std::string> modules_;
};

/// A product that runs as several kernels of one kind has its work split evenly among them.
void share_work(std::vector<StepInfo>& steps) {
  std::map<std::pair<std::string, std::string>, std::vector<StepInfo*>> kinds;
  for (StepInfo& step : steps) {
    const std::string& op = step.attributes.at("runtime_op");
    if (is_heavy(op)) kinds[{step.part_of.empty() ? step.name : step.part_of, op}].push_back(&step);
  }
  for (const auto& [key, parts] : kinds) {
    for (const auto field :
         {&StepInfo::flops, &StepInfo::kernel_flops, &StepInfo::bytes, &StepInfo::weight_bytes}) {
      int64_t total = 0;
      for (const StepInfo* part : parts) total += part->*field;
      for (StepInfo* part : parts) part->*field = total / std::ssize(parts);
    }
  }
}

}  // namespace

std::string device_of(const std::string& provider) {
  const std::string name = lower_case(provider.substr(0, provider.find("ExecutionProvider")));
  if (name == "tensorrt") return "cuda";
  return name.empty() || name == "xnnpack" || name == "dnnl" ? "cpu" : name;
}

StepRows describe_kernels(const SourceModel& model, const std::optional<TensorMap>& inputs,
                          const std::vector<ForeignKernel>& kernels,
                          const std::vector<Traced>& traced) {
  const SourceGraph& graph = model.graph();
  StepRows rows;
  NodeCosts costs;
  try {
    if (inputs)
      costs = NodeCosts(model.runnable(*inputs, foreign_outputs(graph, kernels, traced)), *inputs);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kSystem) throw;
    rows.warnings.push_back(
        strf("there are no FLOPs, since opscope cannot plan the model: {}", error.what()));
  }
  const RowWriter writer(graph, costs);
  std::unordered_map<std::string, int> uses;
  std::unordered_map<std::string, std::string> step_of;  // By node.
  for (std::size_t k = 0; k < kernels.size(); ++k) {
    const StepInfo& step = rows.steps.emplace_back(writer.row(kernels[k], traced[k]));
    for (const std::string& node : step.nodes) step_of[node] = step.name;
    uses[step.name] += step.nodes.empty() ? 0 : 1;
  }
  for (std::size_t k = 0; k < kernels.size(); ++k) {
    StepInfo& step = rows.steps[k];
    if (!step.part_of.empty()) {
      step.part_of = step_of[step.part_of];
      step.name = strf("{}/{}", step.part_of, step.op);
    }
    if (const int use = step.nodes.empty() ? ++uses[step.name] : 1; use > 1)
      step.name += strf("#{}", use);
    if (kernels[k].parent != kNone) step.parent = rows.steps[kernels[k].parent].name;
  }
  share_work(rows.steps);
  for (const int node : graph.order()) {
    const SourceGraph::Item& item = graph[node];
    if (!step_of.contains(item.name))
      rows.elided.push_back({item.name, item.op(),
                             !item.is_used     ? "unused"
                             : item.is_passive ? "constant"
                                               : "not run"});
  }
  return rows;
}

std::vector<StepSource::Total> totals_of(const KernelLog::Run& run, std::size_t kernels) {
  std::vector<StepSource::Total> totals(kernels);
  for (const KernelLog::Call& call : run.calls) {
    totals[call.kernel].us += call.own_us;
    ++totals[call.kernel].calls;
  }
  return totals;
}

void finish_profile(Profile& profile, const KernelLog::Run* run) {
  double unmapped_us = 0;
  for (const StepProfile& step : profile.steps) {
    if (step.nodes.empty() && step.part_of.empty() && step.op != "Copy")
      unmapped_us += std::fmax(step.median_us, 0);
  }
  profile.run.unmapped_us = unmapped_us;
  if (!run) return;
  profile.timeline.push_back({"run", "run", profile.device, 0, run->us});
  for (const KernelLog::Call& call : run->calls) {
    const StepProfile& step = profile.steps[call.kernel];
    profile.timeline.push_back({step.name, step.op, profile.device, call.start_us, call.us});
  }
}

}  // namespace opscope
