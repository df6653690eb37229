#include "debug/debug_impl.h"

#include <algorithm>

#include "graph/dims.h"
#include "runtime/log.h"

namespace opscope {
namespace {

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

}  // namespace

DebugImpl& DebugImpl::of(const DebugExecutor& executor) {
  if (auto* own = dynamic_cast<DebugImpl*>(&executor.impl())) return *own;
  throw invalid(
      "this DebugExecutor has been assigned a plain GraphExecutor, which can run but cannot be "
      "inspected; expected another DebugExecutor");
}

Tensor DebugImpl::output(int index) {
  // Finding out what is missing takes a walk over the graph, which is too much for each output.
  const ValueId id = graph().outputs[index];
  const bool ready =
      ran_whole_ && (runner().frame().is_fresh(id) || runner().program().constants[id]);
  if (!ready) partial_run_.complete(id);
  return runner().frame().output(index);
}

void DebugImpl::installed() {
  tracer_.reset();
  ran_whole_ = false;
}

void DebugImpl::running(bool done) {
  partial_run_.note_run(done);
  ran_whole_ = done;
}

void DebugImpl::trace(Timeline& timeline) {
  std::unique_ptr<StepTimer> timer = std::move(tracer_);
  if (!timer) timer = std::make_unique<StepTimer>();
  timer->trace(*this, false, timeline);
  tracer_ = std::move(timer);
}

void DebugImpl::replace(const std::string& name, const Tensor& value) {
  const ValueId id = find_tensor(graph(), name);
  if (std::count(graph().inputs.begin(), graph().inputs.end(), id) > 0)
    return set_input(name, value, true);
  if (!value.defined())
    throw invalid("tensor '{}': expected a value, found an undefined one", name);
  const DType dtype = graph().values[id].dtype;
  const std::optional<Shape> shape = partial_run_.planned_shape(id);
  check_fits(shape ? info_of(name, {dtype, *shape}) : TensorInfo{name, dtype}, value.type(),
             "tensor");
  warn_if_fused(id);
  std::map<ValueId, Tensor> next = surviving({id});
  next[id] = value.clone();
  use_replacements(std::move(next));
}

void DebugImpl::use_replacements(std::map<ValueId, Tensor> next) {
  std::vector<ValueId> affected;
  for (const auto* map : {&replaced_, &next}) {
    for (const auto& entry : *map) affected.push_back(entry.first);
  }
  if (affected.empty()) return;
  use_graph(with_inputs(model().impl().program->graph, next), next);
  replaced_ = std::move(next);
  partial_run_.note_changed(affected);
}

void DebugImpl::changed(const std::vector<ValueId>& ids) {
  partial_run_.note_changed(ids);
  ran_whole_ = false;
  if (replaced_.empty()) return;
  std::map<ValueId, Tensor> next = surviving(ids);
  if (next.size() != replaced_.size()) use_replacements(std::move(next));
}

std::map<ValueId, Tensor> DebugImpl::surviving(const std::vector<ValueId>& ids) const {
  const std::vector<bool> stale = graph().descendants(ids);
  std::map<ValueId, Tensor> kept = replaced_;
  std::erase_if(kept, [&](const auto& entry) { return stale[entry.first]; });
  return kept;
}

void DebugImpl::warn_if_fused(ValueId id) const {
  const Plan* plan = runner().frame().plan();
  if (!plan || plan->home.contains(id)) return;
  for (const Step& step : plan->steps) {
    if (std::count(step.nodes.begin(), step.nodes.end(), runner().graph().values[id].producer) == 0)
      continue;
    log_at(LogLevel::kWarn, "replacing '{}' unfuses step '{}', which may change its rounding",
           graph().values[id].name, step.name);
  }
}

}  // namespace opscope
