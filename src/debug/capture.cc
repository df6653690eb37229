#include "debug/capture.h"

#include <algorithm>

#include "debug/recompute.h"
#include "runtime/log.h"

namespace opscope {
namespace {

bool matches(const std::string& pattern, const ResolvedGraph& graph, ValueId id) {
  const Value& value = graph.values[id];
  return !value.name.empty() && value.producer != kNone &&
         (glob_matches(pattern, value.name) ||
          glob_matches(pattern, graph.nodes[value.producer].name));
}

bool matches_anything(const std::string& pattern, const ResolvedGraph& graph) {
  for (const ResolvedNode& node : graph.nodes) {
    for (const ValueId id : node.outputs) {
      if (matches(pattern, graph, id)) return true;
    }
    for (const Subgraph& subgraph : node.subgraphs) {
      if (matches_anything(pattern, *subgraph.graph)) return true;
    }
  }
  return false;
}

class Capturer final : public Observer {
 public:
  Capturer(const Runner& root, NodeId until, const CaptureOptions& options, const Receiver& receive)
      : root_(root.graph()), options_(options), receive_(receive), positions_(root_.nodes.size()) {
    for (int i = 0; i < std::ssize(root_.order); ++i) positions_[root_.order[i]] = i;
    owed_ = until == kNone ? std::vector<bool>(root_.values.size(), true)
                           : root_.ancestors(root_.nodes[until].outputs);
    for (ValueId id = 0; id < std::ssize(owed_); ++id)
      owed_[id] = owed_[id] && is_chosen(root_, id);
    total_ = std::count(owed_.begin(), owed_.end(), true);
  }

  void begin(Runner& runner, const Plan& plan) override {
    const ResolvedGraph& graph = runner.graph();
    std::map<int, std::vector<ValueId>>& born = born_.emplace_back();
    const auto visit = [&](NodeId node) {
      for (const ValueId id : graph.nodes[node].outputs) {
        if (!wants(runner, id)) continue;
        if (const Constant constant = known_value(runner, &plan, id)) {
          hand_over(runner, id, constant->copy(), false);
        } else if (const auto home = plan.home.find(id); home != plan.home.end()) {
          born[plan.buffers[plan.slots[home->second].buffer].producer].push_back(id);
        }
      }
    };
    for (std::size_t i = 0; plan.stage == 0 && i < graph.order.size(); ++i) {
      if (runner.program().stage_of[graph.order[i]] == Program::kFolded) visit(graph.order[i]);
    }
    for (const NodeId node : runner.program().stages[plan.stage].nodes) visit(node);
    after(runner, plan, kNone);  // Views of the stage's inputs.
  }

  void end(Runner& /*runner*/, const Plan& /*plan*/) override { born_.pop_back(); }

  // Before the step, because it may overwrite one of its inputs.
  void before(Runner& runner, const Plan& plan, int index) override {
    const Step& step = plan.steps[index];
    if (!runner.parent() && step.main != kNone) outer_node_ = step.main;
    std::vector<NodeId> hidden;
    std::vector<ValueId> wanted;
    for (const NodeId node : step.nodes) {
      const ValueId id = runner.graph().nodes[node].outputs[0];
      if (plan.home.contains(id)) continue;
      hidden.push_back(node);
      if (wants(runner, id)) wanted.push_back(id);
    }
    if (wanted.empty()) return;
    std::map<ValueId, Tensor> values = recompute(runner, hidden, [&](ValueId id) -> Known {
      if (Constant constant = known_value(runner, &plan, id)) return {constant, {}};
      for (const int slot : step.inputs) {
        if (slot != kNone && plan.slots[slot].value == id && plan.home.contains(id)) {
          return {nullptr, runner.read(slot)};
        }
      }
      return {nullptr,
              runner.boundary(id)};  // It decides shapes, so the plan has it as a constant.
    });
    for (const ValueId id : wanted) hand_over(runner, id, std::move(values[id]), true);
  }

  void after(Runner& runner, const Plan& plan, int index) override {
    const auto born = born_.back().find(index);
    if (born == born_.back().end()) return;
    for (const ValueId id : born->second)
      hand_over(runner, id, runner.read(plan.home.at(id)), false);
  }

  /// What the run had no need to compute.
  void fetch_the_rest(Stepper& stepper) {
    for (const NodeId node : root_.order) {
      for (const ValueId id : root_.nodes[node].outputs) {
        if (!owed_[id]) continue;
        Stepper::Fetched fetched;
        try {
          fetched = stepper.fetch(id);
        } catch (const Error& error) {
          if (!options_.only.empty() || error.code() != ErrorCode::kInvalidInput) throw;
          log_at(LogLevel::kWarn, "the unused tensor '{}' is left out: {}", root_.values[id].name,
                 std::string(error.what()));
          continue;
        }
        hand_over_root(id, std::move(fetched.value), fetched.recomputed);
      }
    }
  }

 private:
  bool is_chosen(const ResolvedGraph& graph, ValueId id) const {
    return options_.only.empty()
               ? matches("*", graph, id)
               : std::any_of(options_.only.begin(), options_.only.end(),
                             [&](const auto& pattern) { return matches(pattern, graph, id); });
  }

  bool wants(const Runner& runner, ValueId id) const {
    return runner.parent() ? is_chosen(runner.graph(), id) : owed_[id];
  }

  void hand_over(const Runner& runner, ValueId id, Tensor tensor, bool recomputed) {
    if (!runner.parent()) return hand_over_root(id, std::move(tensor), recomputed);
    const Value& value = runner.graph().values[id];
    receive_({value.name, runner.graph().nodes[value.producer].name, std::move(tensor), recomputed,
              runner.context().trips},
             positions_[outer_node_]);
  }

  void hand_over_root(ValueId id, Tensor tensor, bool recomputed) {
    const Value& value = root_.values[id];
    owed_[id] = false;
    receive_({value.name, root_.nodes[value.producer].name, std::move(tensor), recomputed},
             positions_[value.producer]);
    if (options_.progress) options_.progress(++done_, total_);
  }

  const ResolvedGraph& root_;
  const CaptureOptions& options_;
  const Receiver& receive_;
  std::vector<int> positions_;
  std::vector<bool> owed_;  // The root graph's values that are still to be handed over.
  std::vector<std::map<int, std::vector<ValueId>>> born_;  // By step, for each running stage.
  NodeId outer_node_ = kNone;
  int64_t done_ = 0;
  int64_t total_ = 0;
};

}  // namespace

void check_patterns(const ResolvedGraph& graph, const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    if (matches_anything(pattern, graph)) continue;
    throw invalid("expected a pattern that matches a node or its output, found '{}'{}", pattern,
                  did_you_mean(pattern, graph.all_names()));
  }
}

void capture_tensors(GraphExecutor::Impl& session, Stepper& stepper, NodeId until,
                     const CaptureOptions& options, const Receiver& receive) {
  Capturer capturer(session.runner(), until, options, receive);
  if (until == kNone) {
    session.run({&capturer});
  } else {
    stepper.execute(until, &capturer);
  }
  capturer.fetch_the_rest(stepper);
}

}  // namespace opscope
