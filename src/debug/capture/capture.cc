#include "debug/capture/capture.h"

#include <algorithm>
#include <set>

#include "debug/capture/unused_nodes.h"
#include "runtime/log.h"
#include "runtime/nearest.h"

namespace opscope {
namespace {

bool matches(const std::string& pattern, const ResolvedGraph& graph, ValueId id) {
  const Value& value = graph.values[id];
  return !value.name.empty() && value.producer != kNone &&
         (glob_matches(pattern, value.name) ||
          glob_matches(pattern, graph.nodes[value.producer].name));
}

bool is_op(const std::string& name, const ResolvedGraph& graph, ValueId id) {
  return lower_case(graph.nodes[graph.values[id].producer].op->name) == lower_case(name);
}

bool is_chosen(const ResolvedGraph& graph, ValueId id, const CaptureOptions& options) {
  const auto allows = [&](const std::vector<std::string>& list, const auto& test) {
    return list.empty() || std::any_of(list.begin(), list.end(),
                                       [&](const auto& each) { return test(each, graph, id); });
  };
  return matches("*", graph, id) && allows(options.only, matches) && allows(options.ops, is_op);
}

class Capturer final : public Observer {
 public:
  Capturer(DebugImpl& executor, const CaptureOptions& options, const Receiver& receive,
           bool for_check = false)
      : runner_(executor.runner()),
        root_(runner_.graph()),
        options_(options),
        receive_(receive),
        for_check_(for_check),
        positions_(root_.nodes.size()),
        owed_(owed_values(executor.hides_weights)),
        unused_(runner_, executor.partial_run(), owed_),
        total_(std::count(owed_.begin(), owed_.end(), true)) {
    for (int i = 0; i < std::ssize(root_.order); ++i) positions_[root_.order[i]] = i;
  }

  void begin(Runner& runner, const Plan& plan) override {
    const ResolvedGraph& graph = runner.graph();
    std::map<int, std::vector<ValueId>>& born = stages_.emplace_back().born;
    const auto visit = [&](NodeId node) {
      for (const ValueId id : graph.nodes[node].outputs) {
        if (!wants(runner, id)) continue;
        if (const Constant constant = known_value(runner, &plan, id)) {
          hand_over({runner, id, {constant, {}}});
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

  void end(Runner& /*runner*/, const Plan& /*plan*/) override {
    hand_over_held();  // A partial run may stop short of a composite's end.
    stages_.pop_back();
  }

  // Before the step, because it may overwrite one of its inputs.
  void before(Runner& runner, const Plan& plan, int index) override {
    const Step& step = plan.steps[index];
    if (!runner.parent() && step.main != kNone) outer_node_ = step.main;
    std::vector<NodeId> hidden = step.bypassed;
    std::vector<ValueId> wanted;
    for (const NodeId node : step.nodes) {
      const ValueId id = runner.graph().nodes[node].outputs[0];
      if (plan.home.contains(id)) continue;
      hidden.push_back(node);
      if (wants(runner, id)) wanted.push_back(id);
    }
    if (wanted.empty()) return;
    std::map<ValueId, Tensor> values = recompute(runner, hidden, [&](ValueId id) -> HeldValue {
      if (Constant constant = known_value(runner, &plan, id)) return {constant, {}};
      for (const int slot : step.inputs) {
        if (slot != kNone && plan.value_of(plan.slots[slot]) == id && plan.home.contains(id)) {
          return {nullptr, runner.frame().read(slot)};
        }
      }
      return {nullptr,
              runner.frame().boundary(id)};  // It decides shapes, so the plan has it as a constant.
    });
    for (const ValueId id : wanted) hand_over({runner, id, {nullptr, std::move(values[id])}, true});
  }

  void after(Runner& runner, const Plan& plan, int index) override {
    RunningStage& stage = stages_.back();
    const Step* step = index == kNone ? nullptr : &plan.steps[index];
    if (step && step->opens != kNone && step->splice == kNone)
      stage.open = &plan.splices[step->opens];
    if (stage.open && for_check_) keep_parts(runner, plan, *step);
    for (const ValueId id : stage.born[index]) {
      const NodeId node = runner.graph().values[id].producer;
      const Step* maker = stage.open ? &plan.steps[stage.open->opener] : step;
      const bool own = maker && std::count(maker->nodes.begin(), maker->nodes.end(), node) > 0;
      ObservedTensor seen{runner,
                          id,
                          {nullptr, runner.frame().read(plan.home.at(id))},
                          false,
                          own ? maker : nullptr};
      if (for_check_) seen.stats = runner.frame().statistics_on_device(plan.home.at(id));
      stage.open ? stage.held.push_back(std::move(seen)) : hand_over(std::move(seen));
    }
    if (stage.open && index + 1 == stage.open->end) hand_over_held();
  }

  /// Hands over the outputs of one more node that the run had no need of. False once none is left.
  bool fetch_more() {
    while (next_ < root_.order.size() && !unused_.is_needed(root_.order[next_])) ++next_;
    if (next_ == root_.order.size()) return false;
    const NodeId node = root_.order[next_++];
    unused_.compute(node);
    for (const ValueId id : root_.nodes[node].outputs) {
      if (!owed_[id]) continue;
      PartialRun::Fetched fetched;
      try {
        fetched = unused_.fetch(id);
      } catch (const Error& error) {
        if (!options_.only.empty() || error.code() != ErrorCode::kInvalidInput) throw;
        log_at(LogLevel::kWarn, "the unused tensor '{}' is left out: {}", root_.values[id].name,
               std::string(error.what()));
        continue;
      }
      hand_over({runner_, id, {nullptr, std::move(fetched.value)}, fetched.recomputed});
    }
    return true;
  }

 private:
  struct RunningStage {
    std::map<int, std::vector<ValueId>> born;  ///< By the step that writes them.
    const Splice* open = nullptr;              ///< The outermost composite that is running,
    std::vector<ObservedTensor> held;          ///< what it has given so far,
    TensorMap parts;                           ///< and what it has stored inside.
  };

  void keep_parts(const Runner& runner, const Plan& plan, const Step& step) {
    for (const int index : step.outputs) {
      const Slot& slot = plan.slots[index];
      if (slot.splice == kNone) continue;
      const auto& homes = plan.splices[slot.splice].home;
      if (const auto home = homes.find(slot.value); home != homes.end() && home->second == index)
        stages_.back().parts[plan.name_of(slot)] = runner.frame().read(index);
    }
  }

  /// A composite's outputs go in their own order, whichever its parts wrote first, and then views.
  void hand_over_held() {
    RunningStage& stage = stages_.back();
    const Splice* splice = std::exchange(stage.open, nullptr);
    std::vector<ObservedTensor> held = std::exchange(stage.held, {});
    if (held.empty()) return;
    bool is_first = true;
    for (const ValueId id : held[0].graph().nodes[splice->node].outputs) {
      for (ObservedTensor& seen : held) {
        if (seen.id != id) continue;
        if (std::exchange(is_first, false)) {
          seen.splice = splice;
          seen.parts = std::exchange(stage.parts, {});
        }
        hand_over(seen);
      }
    }
    for (const ObservedTensor& seen : held) {
      if (seen.node_id() != splice->node) hand_over(seen);
    }
  }

  std::vector<bool> owed_values(bool hides_weights) const {
    constexpr int64_t kLeastHidden = 4096;
    std::vector<bool> chosen = chosen_values(root_, options_);
    for (ValueId id = 0; id < std::ssize(chosen); ++id) {
      const Constant& weight = runner_.program().constants[id];
      const bool is_hidden =
          hides_weights && weight && element_count(weight->shape) >= kLeastHidden;
      chosen[id] = chosen[id] && !is_hidden;
    }
    return chosen;
  }

  bool wants(const Runner& runner, ValueId id) const {
    return runner.parent() ? is_chosen(runner.graph(), id, options_) : owed_[id];
  }

  void hand_over(ObservedTensor seen) {
    const bool nested = seen.runner.parent() != nullptr;
    seen.outer = nested ? outer_node_ : seen.node_id();
    seen.position = positions_[seen.outer];
    if (nested) seen.trips = seen.runner.context().trips;
    if (!nested) owed_[seen.id] = false;
    if (!nested) unused_.offer(seen.id, seen.known);
    receive_(seen);
    if (!nested && options_.progress) options_.progress(++done_, total_);
  }

  const Runner& runner_;
  const ResolvedGraph& root_;
  const CaptureOptions& options_;
  const Receiver& receive_;
  bool for_check_;
  std::vector<int> positions_;
  std::vector<bool> owed_;  // The root graph's values that are still to be handed over.
  std::vector<RunningStage> stages_;
  NodeId outer_node_ = kNone;
  UnusedNodes unused_;
  std::size_t next_ = 0;  // In the graph's order, for `fetch_more`.
  int64_t done_ = 0;
  int64_t total_ = 0;
};

}  // namespace

bool ObservedTensor::is_named_by(const std::vector<std::string>& patterns) const {
  return std::any_of(patterns.begin(), patterns.end(),
                     [&](const std::string& pattern) { return matches(pattern, graph(), id); });
}

NodeOutput ObservedTensor::describe() const {
  return {name(),     node().name, node().op->name, graph().values[id].dtype, known.shape(),
          recomputed, trips};
}

void for_each_output(const ResolvedGraph& graph,
                     const std::function<void(const ResolvedGraph&, ValueId, NodeId)>& visit) {
  for (const NodeId outer : graph.order) {
    for (const Subgraph& subgraph : graph.nodes[outer].subgraphs) {
      for_each_output(*subgraph.graph, [&](const ResolvedGraph& inner, ValueId id, NodeId) {
        visit(inner, id, outer);
      });
    }
    for (const ValueId id : graph.nodes[outer].outputs) {
      if (!graph.values[id].name.empty()) visit(graph, id, outer);
    }
  }
}

std::vector<bool> chosen_values(const ResolvedGraph& graph, const CaptureOptions& options) {
  std::vector<bool> chosen =
      options.until ? graph.ancestors(graph.nodes[find_node(graph, *options.until)].outputs)
                    : std::vector<bool>(graph.values.size(), true);
  for (ValueId id = 0; id < std::ssize(chosen); ++id)
    chosen[id] = chosen[id] && is_chosen(graph, id, options);
  return chosen;
}

void check_capture(const ResolvedGraph& graph, const CaptureOptions& options) {
  const auto finds = [&](const std::string& text, const auto& test) {
    bool found = false;
    for_each_output(graph, [&](const ResolvedGraph& inner, ValueId id, NodeId) {
      found = found || test(text, inner, id);
    });
    return found;
  };
  for (const std::string& pattern : options.only) {
    if (finds(pattern, matches)) continue;
    throw invalid("expected a pattern that matches a node or its output, found '{}'{}", pattern,
                  nearest_names(pattern, graph.all_names()));
  }
  for (const std::string& op : options.ops) {
    if (finds(op, is_op)) continue;
    std::set<std::string> present;
    for (const ResolvedNode& node : graph.nodes) present.insert(node.op->name);
    throw invalid("expected one of the model's ops ({}), found '{}'",
                  quoted_list({present.begin(), present.end()}, 20), op);
  }
  if (options.until) find_node(graph, *options.until);
}

void capture_tensors(DebugImpl& executor, const CaptureOptions& options, bool replay,
                     const Receiver& receive, bool for_check) {
  check_capture(executor.graph(), options);
  const NodeId until = options.until ? find_node(executor.graph(), *options.until) : kNone;
  Capturer capturer(executor, options, receive, for_check);
  if (until == kNone) {
    executor.run({&capturer, replay});
  } else {
    executor.partial_run().execute(until, &capturer);
  }
  while (capturer.fetch_more()) {
  }
}

struct CaptureCursor::State {
  DebugImpl& executor;
  Receiver receive;
  CaptureOptions options{};
  Capturer capturer{executor, options, receive};
  RunContext context{&capturer, true};
  int stage = 0;
  int step = kNone;
};

CaptureCursor::CaptureCursor(DebugImpl& executor, Receiver receive)
    : state_(new State{executor, std::move(receive)}) {
  executor.partial_run().note_run(false);
  executor.runner().frame().forget_results();
}

CaptureCursor::~CaptureCursor() = default;

bool CaptureCursor::advance() {
  State& at = *state_;
  Runner& runner = at.executor.runner();
  const std::vector<Stage>& stages = runner.program().stages;
  if (at.stage > std::ssize(stages)) return false;
  at.executor.call([&] {
    if (at.stage == std::ssize(stages)) {
      if (!at.capturer.fetch_more()) ++at.stage;
    } else if (at.step == kNone) {
      at.capturer.begin(runner, runner.bind(at.stage));
      at.step = 0;
    } else if (at.step < std::ssize(runner.frame().plan()->steps)) {
      runner.run_observed(at.step++, at.context);
    } else {
      at.capturer.end(runner, *runner.frame().plan());
      for (const ValueId id : stages[at.stage++].outputs) runner.frame().mark(id, true);
      at.step = kNone;
      if (at.stage == std::ssize(stages)) at.executor.partial_run().note_run(true);
    }
  });
  return true;
}

}  // namespace opscope
