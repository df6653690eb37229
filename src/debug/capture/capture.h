#pragma once

#include <functional>
#include <memory>

#include "debug/capture/recompute.h"
#include "debug/capture/tensor_source.h"
#include "opscope/debug_executor.h"

namespace opscope {

/// A node's output, as a run comes upon it: after that node's inputs, unless they are only shapes.
struct ObservedTensor {
  const Runner& runner;
  ValueId id;
  HeldValue known;
  bool recomputed = false;
  const Step* step = nullptr;  ///< The one that has just written it, if any.
  NodeId outer = kNone;        ///< Its node, or the outermost one around that.
  int64_t position = 0;        ///< Of `outer`, in the graph's order.
  std::vector<int64_t> trips{};

  /// With a composite's first output: its inner graph, and those of its tensors that were stored.
  const Splice* splice = nullptr;
  TensorMap parts{};

  std::optional<TensorStats> stats{};  ///< If a device has worked them out.

  const ResolvedGraph& graph() const { return runner.graph(); }
  const std::string& name() const { return graph().values[id].name; }
  NodeId node_id() const { return graph().values[id].producer; }
  const ResolvedNode& node() const { return graph().nodes[node_id()]; }

  bool is_unused() const { return runner.program().stage_of[node_id()] == Program::kUnused; }

  /// Whether a pattern matches it or its node.
  bool is_named_by(const std::vector<std::string>& patterns) const;

  NodeOutput describe() const;
};

using Receiver = std::function<void(const ObservedTensor&)>;

/// Throws for a pattern, an op or a node that the graph and its subgraphs lack.
void check_capture(const ResolvedGraph& graph, const CaptureOptions& options);

/// Runs the graph, or what `until` needs, and hands over the chosen tensors. `for_check` adds
/// their `parts` and `stats`.
void capture_tensors(DebugImpl& executor, const CaptureOptions& options, bool replay,
                     const Receiver& receive, bool for_check = false);

/// Hands over a source's tensors in the order of the runner's graph, with no run. One that the
/// source lacks is recomputed from its node's inputs, or is undefined if one of those is.
/// `needed`, unless it is empty, marks the values whose nodes are visited.
void walk_tensors(const Runner& runner, TensorSource& source, const Receiver& receive,
                  const std::vector<bool>& needed = {});

/// Which of the graph's own values the options choose.
std::vector<bool> chosen_values(const ResolvedGraph& graph, const CaptureOptions& options);

/// The same for a whole graph as a replay, a step at a time.
class CaptureCursor {
 public:
  CaptureCursor(DebugImpl& executor, Receiver receive);
  ~CaptureCursor();

  /// False once there is no more.
  bool advance();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Calls `visit(graph, id, outer)` for each named output of a node, in subgraphs too.
void for_each_output(const ResolvedGraph& graph,
                     const std::function<void(const ResolvedGraph&, ValueId, NodeId outer)>& visit);

}  // namespace opscope
