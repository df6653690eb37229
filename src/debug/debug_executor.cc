#include "opscope/debug_executor.h"

#include <algorithm>

#include "debug/capture.h"
#include "debug/step_table.h"
#include "debug/step_timer.h"
#include "debug/timing.h"
#include "formats/dump_folder.h"
#include "graph/dims.h"
#include "runtime/log.h"

namespace opscope {
namespace {

NodeId find_node(const ResolvedGraph& graph, const NameOrIndex& which) {
  if (which.index) {
    if (*which.index >= 0 && *which.index < std::ssize(graph.nodes))
      return static_cast<NodeId>(*which.index);
    throw invalid("node {} is out of range; the model has {}", *which.index,
                  count_of(graph.nodes.size(), "node"));
  }
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (graph.nodes[id].name == which.name) return id;
  }
  std::vector<std::string> all;
  std::vector<std::string> namesakes;
  for (const ResolvedNode& node : graph.nodes) {
    all.push_back(node.name);
    if (node.source->name == which.name) namesakes.push_back(node.name);
  }
  if (!namesakes.empty()) {
    throw invalid("'{}' names {} nodes; expected one of {}", which.name, namesakes.size(),
                  quoted_list(namesakes));
  }
  const auto tensor = graph.by_name.find(which.name);
  if (tensor != graph.by_name.end() && graph.values[tensor->second].producer != kNone) {
    throw invalid("expected a node, found the tensor '{}', which node '{}' computes", which.name,
                  graph.nodes[graph.values[tensor->second].producer].name);
  }
  throw invalid("the model has no node '{}'{}", which.name, did_you_mean(which.name, all));
}

ValueId find_tensor(const ResolvedGraph& graph, const std::string& name) {
  const auto found = graph.by_name.find(name);
  if (found != graph.by_name.end()) return found->second;
  throw invalid("the model has no tensor '{}'{}", name, did_you_mean(name, graph.all_names()));
}

/// The graph with these values as inputs, and their nodes writing to nowhere. Numbers are kept.
std::shared_ptr<const ResolvedGraph> with_inputs(const std::shared_ptr<const ResolvedGraph>& graph,
                                                 const std::map<ValueId, Tensor>& replaced) {
  if (replaced.empty()) return graph;
  auto variant = std::make_shared<ResolvedGraph>(*graph);
  for (const auto& entry : replaced) {
    const ValueId id = entry.first;
    if (const NodeId producer = std::exchange(variant->values[id].producer, kNone);
        producer != kNone) {
      std::vector<ValueId>& outputs = variant->nodes[producer].outputs;
      *std::find(outputs.begin(), outputs.end(), id) =
          variant->add_value({"", graph->values[id].dtype, producer});
    }
    variant->constants.erase(id);
    variant->inputs.push_back(id);
  }
  return variant;
}

class DebugSession final : public GraphExecutor::Impl {
 public:
  using Impl::Impl;

  Stepper& stepper() { return stepper_; }

  /// The timer is kept, so that only the first traced run spends time describing its steps.
  void trace(Timeline& timeline) {
    std::unique_ptr<StepTimer> timer = std::move(tracer_);
    if (!timer) timer = std::make_unique<StepTimer>();
    timer->trace(*this, false, timeline);
    tracer_ = std::move(timer);
  }

  Tensor output(int index) override {
    stepper_.complete(graph().outputs[index]);
    return runner().output(index);
  }

  void replace(const std::string& name, const Tensor& value) {
    const ValueId id = find_tensor(graph(), name);
    if (std::count(graph().inputs.begin(), graph().inputs.end(), id) > 0)
      return set_input(name, value, true);
    if (!value.defined())
      throw invalid("tensor '{}': expected a value, found an undefined one", name);
    const DType dtype = graph().values[id].dtype;
    const std::optional<Shape> shape = stepper_.planned_shape(id);
    check_fits(shape ? info_of(name, {dtype, *shape}) : TensorInfo{name, dtype}, value.type(),
               "tensor");
    warn_if_fused(id);
    std::map<ValueId, Tensor> next = surviving({id});
    next[id] = value.clone();
    use_replacements(std::move(next));
  }

  void use_replacements(std::map<ValueId, Tensor> next) {
    std::vector<ValueId> affected;
    for (const auto* map : {&replaced_, &next}) {
      for (const auto& entry : *map) affected.push_back(entry.first);
    }
    if (affected.empty()) return;
    use_graph(with_inputs(model().impl().program->graph, next), next);
    replaced_ = std::move(next);
    stepper_.note_changed(affected);
  }

 private:
  void changed(const std::vector<ValueId>& ids) override {
    stepper_.note_changed(ids);
    if (replaced_.empty()) return;
    std::map<ValueId, Tensor> next = surviving(ids);
    if (next.size() != replaced_.size()) use_replacements(std::move(next));
  }

  void installed() override { tracer_.reset(); }
  void running(bool done) override { stepper_.note_run(done); }

  /// The replacements that do not depend on these values.
  std::map<ValueId, Tensor> surviving(const std::vector<ValueId>& ids) const {
    const std::vector<bool> stale = graph().descendants(ids);
    std::map<ValueId, Tensor> kept = replaced_;
    std::erase_if(kept, [&](const auto& entry) { return stale[entry.first]; });
    return kept;
  }

  void warn_if_fused(ValueId id) const {
    const Plan* plan = runner().active_plan();
    if (!plan || plan->home.contains(id)) return;
    for (const Step& step : plan->steps) {
      if (std::count(step.nodes.begin(), step.nodes.end(), runner().graph().values[id].producer) ==
          0)
        continue;
      log_at(LogLevel::kWarn, "replacing '{}' unfuses step '{}', which may change its rounding",
             graph().values[id].name, plan->name_of(graph(), step));
    }
  }

  Stepper stepper_{*this};
  std::unique_ptr<StepTimer> tracer_;
  std::map<ValueId, Tensor> replaced_;
};

template <class Work>
decltype(auto) with_session(GraphExecutor::Impl& impl, const Work& work) {
  return impl.call([&] { return work(static_cast<DebugSession&>(impl)); });
}

/// Checks the options, and returns the node to stop at, or kNone.
NodeId check_capture(const DebugSession& session, const CaptureOptions& options) {
  check_patterns(session.graph(), options.only);
  return options.until ? find_node(session.graph(), *options.until) : kNone;
}

}  // namespace

DebugExecutor::DebugExecutor(const Model& model, const ExecutorOptions& options)
    : GraphExecutor(guarded([&] { return std::make_unique<DebugSession>(model, options); })) {}

PlanReport DebugExecutor::plan() {
  return with_session(impl(), [](DebugSession& session) {
    session.stepper().note_run(false);  // Binding may put another plan in the arena.
    return describe_plan(session);
  });
}

TimingReport DebugExecutor::run_individual(const TimingOptions& options) {
  return with_session(impl(), [&](DebugSession& session) {
    const ResolvedGraph& graph = session.graph();
    return time_steps(session, options,
                      options.node ? &graph.nodes[find_node(graph, *options.node)] : nullptr);
  });
}

Profile DebugExecutor::profile(const ProfileOptions& options) {
  return with_session(impl(),
                      [&](DebugSession& session) { return profile_steps(session, options); });
}

void DebugExecutor::trace(Timeline& timeline) {
  with_session(impl(), [&](DebugSession& session) { session.trace(timeline); });
}

TuningReport DebugExecutor::tune(const std::filesystem::path& path, const Progress& progress) {
  return with_session(impl(),
                      [&](DebugSession& session) { return tune_kernels(session, path, progress); });
}

void DebugExecutor::execute_node(const NameOrIndex& node) {
  with_session(impl(), [&](DebugSession& session) {
    session.stepper().execute(find_node(session.graph(), node));
  });
}

Tensor DebugExecutor::get_node_output(const NameOrIndex& node, int output) {
  return with_session(impl(), [&](DebugSession& session) {
    const ResolvedNode& found = session.graph().nodes[find_node(session.graph(), node)];
    if (output < 0 || output >= std::ssize(found.outputs)) {
      throw invalid("{}: output {} is out of range; it has {}", found.label(), output,
                    count_of(found.outputs.size(), "output"));
    }
    return session.stepper().fetch(found.outputs[output]).value;
  });
}

Tensor DebugExecutor::get_tensor(const std::string& name) {
  return with_session(impl(), [&](DebugSession& session) {
    return session.stepper().fetch(find_tensor(session.graph(), name)).value;
  });
}

Tensor DebugExecutor::debug_get_output(const NameOrIndex& tensor_or_node) {
  const bool is_tensor =
      !tensor_or_node.index && impl().graph().by_name.contains(tensor_or_node.name);
  return is_tensor ? get_tensor(tensor_or_node.name) : get_node_output(tensor_or_node);
}

void DebugExecutor::set_tensor(const std::string& name, const Tensor& value) {
  with_session(impl(), [&](DebugSession& session) { session.replace(name, value); });
}

void DebugExecutor::clear_replacements() {
  with_session(impl(), [](DebugSession& session) { session.use_replacements({}); });
}

void DebugExecutor::capture(const std::function<void(CapturedTensor)>& receive,
                            const CaptureOptions& options) {
  with_session(impl(), [&](DebugSession& session) {
    capture_tensors(session, session.stepper(), check_capture(session, options), options,
                    [&](CapturedTensor tensor, int64_t) { receive(std::move(tensor)); });
  });
}

int64_t DebugExecutor::dump(const std::filesystem::path& folder, const CaptureOptions& options) {
  return with_session(impl(), [&](DebugSession& session) {
    const NodeId until = check_capture(session, options);
    DumpWriter writer(folder);
    capture_tensors(session, session.stepper(), until, options,
                    [&](CapturedTensor tensor, int64_t position) {
                      writer.add({std::move(tensor.name), std::move(tensor.node), tensor.recomputed,
                                  std::move(tensor.trips), position},
                                 tensor.value);
                    });
    writer.finish();
    return writer.count();
  });
}

}  // namespace opscope
