#include "runtimes/observed_run.h"

#include <algorithm>

#include "reports/step_text.h"

namespace opscope {
namespace {

class HeldTensors final : public TensorSource {
 public:
  HeldTensors(ObservedRun& run, const RuntimeExecutor::Impl& runtime)
      : run_(run), runtime_(runtime) {}

  std::map<std::string, HeldValue> values;

  std::string description() const override { return run_.description(); }
  std::vector<std::string> names() const override { return keys_of(values); }
  bool is_another_runtime() const override { return true; }

  Tensor take(const std::string& name, const std::vector<int64_t>& trips) override {
    const auto found = values.find(name);
    return found == values.end() || !trips.empty() ? Tensor() : found->second.value();
  }

  Tensor input(const std::string& name) override {
    return runtime_.inputs.contains(name) ? runtime_.inputs.at(name) : Tensor();
  }

  const Program* program() const override { return run_.executor().model().impl().program.get(); }
  DType precision() const override { return run_.observation().precision(); }

 private:
  ObservedRun& run_;
  const RuntimeExecutor::Impl& runtime_;
};

/// The tensor's node, and those that lead to it through tensors that could not be had.
std::vector<NodeId> group_behind(const ResolvedGraph& graph, ValueId id,
                                 const std::vector<ObservedRun*>& runs) {
  std::vector<bool> stops(graph.values.size());
  for (ValueId each = 0; each < std::ssize(stops); ++each) {
    stops[each] = each != id && std::ranges::none_of(runs, [&](ObservedRun* run) {
                    return run->observation().lacks(graph.values[each].name);
                  });
  }
  const std::vector<bool> behind = graph.ancestors({id}, stops);
  std::vector<NodeId> nodes;
  std::ranges::copy_if(graph.order, std::back_inserter(nodes), [&](NodeId node) {
    return std::ranges::any_of(graph.nodes[node].outputs,
                               [&](ValueId each) { return behind[each] && !stops[each]; });
  });
  return nodes;
}

}  // namespace

ObservedRun::ObservedRun(RuntimeExecutor::Impl& runtime,
                         const std::function<bool(const std::string&)>& wanted)
    : runtime_(runtime),
      observation_(runtime, wanted),
      executor_(runtime.model.runnable(runtime.inputs, observation_.tensors(), true)) {
  for (const auto& [name, value] : runtime.inputs) executor_.set_input(name, value);
}

std::string ObservedRun::description() const {
  return strf("{} on {}", runtime_.model.name(), runtime_text(observation_.about().runtime));
}

std::unique_ptr<TensorSource> ObservedRun::source(bool with_unobserved_outputs) {
  auto source = std::make_unique<HeldTensors>(*this, runtime_);
  const ResolvedGraph& graph = executor().graph();
  TensorMap tensors = with_unobserved_outputs ? observation_.unobserved_outputs() : TensorMap();
  tensors.insert(observation_.tensors().begin(), observation_.tensors().end());
  for (const auto& [name, tensor] : tensors) {
    const auto found = graph.by_name.find(name);
    if (found == graph.by_name.end()) continue;
    const DType dtype = graph.values[found->second].dtype;
    source->values[name].tensor = tensor.dtype() == dtype ? tensor : tensor.cast(dtype);
  }
  return source;
}

std::unique_ptr<TensorSource> ObservedRun::whole_source() {
  auto whole = std::make_unique<HeldTensors>(*this, runtime_);
  executor().call([&] {
    walk_tensors(executor().runner(), *source(),
                 [&](const ObservedTensor& seen) { whole->values[seen.name()] = seen.known; });
  });
  return whole;
}

DiffReport narrowed_diff(const std::function<DiffReport()>& diff, const ResolvedGraph& graph,
                         ObservedRun* ours, ObservedRun* theirs) {
  std::vector<ObservedRun*> runs{ours, theirs};
  std::erase(runs, nullptr);
  const auto group_in = [&](const DiffReport& report) {
    const auto found = report.first_divergence ? graph.by_name.find(report.first_divergence->tensor)
                                               : graph.by_name.end();
    return found == graph.by_name.end() ? std::vector<NodeId>()
                                        : group_behind(graph, found->second, runs);
  };
  DiffReport report = diff();
  std::vector<NodeId> group = group_in(report);
  std::vector<std::string> inside;
  for (const NodeId node : group)
    std::ranges::copy(graph.nodes[node].source->outputs, std::back_inserter(inside));
  bool has_more = false;
  for (ObservedRun* run : runs) has_more |= run->observation().ask_also(inside);
  if (has_more) {
    // The finding may be too small for the outputs to show that it has gone.
    if (DiffReport finer = diff(); finer.first_divergence && report.first_divergence &&
                                   finer.first_divergence->row <= report.first_divergence->row) {
      report = std::move(finer);
      group = group_in(report);
    }
  }
  if (group.size() > 1 && report.first_divergence && report.first_divergence->suspects.empty()) {
    DiffReport::Divergence& first = *report.first_divergence;
    first.nodes.clear();
    for (const NodeId node : group) {
      first.nodes.push_back(graph.nodes[node].name);
      if (is_heavy(graph.nodes[node].op->name)) first.node = graph.nodes[node].name;
    }
  }
  if (ours) report.model = ours->description();
  for (ObservedRun* run : runs)
    std::ranges::move(run->observation().warnings(), std::back_inserter(report.warnings));
  return report;
}

}  // namespace opscope
