#include "debug/capture/unused_nodes.h"

#include <algorithm>

namespace opscope {

UnusedNodes::UnusedNodes(const Runner& runner, PartialRun& partial_run,
                         const std::vector<bool>& wanted)
    : runner_(runner),
      partial_run_(partial_run),
      needed_(runner.graph().nodes.size()),
      readers_(runner.graph().values.size()) {
  const ResolvedGraph& graph = runner.graph();
  for (auto id = graph.order.rbegin(); id != graph.order.rend(); ++id) {
    const ResolvedNode& node = graph.nodes[*id];
    needed_[*id] = std::any_of(node.outputs.begin(), node.outputs.end(), [&](ValueId output) {
      return (output < std::ssize(wanted) && wanted[output]) ||
             (is_unused(*id) && readers_[output] > 0);
    });
    if (!needed_[*id] || !is_unused(*id)) continue;
    for (const ValueId read : node.inputs) {
      if (read != kNone) ++readers_[read];
    }
  }
}

bool UnusedNodes::is_unused(NodeId node) const {
  return runner_.program().stage_of[node] == Program::kUnused;
}

void UnusedNodes::offer(ValueId id, const HeldValue& known) {
  if (readers_[id] == 0 || kept_.contains(id)) return;
  const std::size_t bytes = byte_count({known.dtype(), known.shape()});
  if (bytes > room_) return;
  room_ -= bytes;
  kept_[id] = {{nullptr, known.value().clone()}, nullptr};
}

HeldValue UnusedNodes::input(ValueId id) {
  if (Constant constant = known_value(runner_, nullptr, id)) return {std::move(constant), {}};
  if (!kept_.contains(id)) kept_[id] = {{nullptr, partial_run_.fetch(id).value}, nullptr};
  const Result& result = kept_.at(id);
  if (result.failure) std::rethrow_exception(result.failure);
  return result.known;
}

void UnusedNodes::compute(NodeId node) {
  latest_.clear();
  latest_failure_ = nullptr;
  if (!is_unused(node)) return;
  try {
    latest_ = recompute(runner_, {node}, [this](ValueId id) { return input(id); });
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidInput) throw;
    latest_failure_ = std::current_exception();
  }
  for (const ValueId id : runner_.graph().nodes[node].inputs) {
    if (id != kNone && --readers_[id] == 0) kept_.erase(id);
  }
  for (const ValueId id : runner_.graph().nodes[node].outputs) {
    if (readers_[id] > 0) kept_[id] = {{nullptr, latest_[id]}, latest_failure_};
  }
}

PartialRun::Fetched UnusedNodes::fetch(ValueId id) {
  if (!is_unused(runner_.graph().values[id].producer)) return partial_run_.fetch(id);
  if (latest_failure_) std::rethrow_exception(latest_failure_);
  return {latest_.at(id).clone(), true};  // Its receiver may write to it.
}

}  // namespace opscope
