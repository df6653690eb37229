#pragma once

#include <array>
#include <map>
#include <vector>

#include "executor/executor_impl.h"

namespace opscope {

/// Partial execution. It runs chosen steps of the real plan in the real arena, keeps track of which
/// tensor each range of the arena holds, and recomputes one that has been overwritten.
class PartialRun {
 public:
  explicit PartialRun(GraphExecutor::Impl& executor) : executor_(executor) {}

  // What happens to the executor is only noted here, so that plain runs cost no more for it.
  void note_changed(const std::vector<ValueId>& ids);
  void note_run(bool done);

  /// While this is off, every step is a replay, and a later call may still have its effects.
  void allow_effects(bool allow) { effects_allowed_ = allow; }

  /// Runs what the node needs and is missing, then the node. `observer` sees those steps.
  void execute(NodeId node, Observer* observer = nullptr);

  struct Fetched {
    Tensor value;
    bool recomputed = false;
  };

  /// A copy of a tensor, computed if need be.
  Fetched fetch(ValueId id);

  /// Makes a stage's output current in its boundary tensor.
  void complete(ValueId id);

  /// Runs every step up to the node's, and returns the computed values that later ones will read,
  /// with the results so far.
  std::vector<ValueId> run_through(NodeId node);

  /// Puts such values where the run would have left them.
  void restore(const std::map<ValueId, Tensor>& values);

  /// Empty if it is known only by running, or depends on an input that is not set.
  std::optional<Shape> planned_shape(ValueId id);

 private:
  Runner& runner() const { return executor_.runner(); }
  int stage_of(ValueId id) const;

  void catch_up();
  void prepare(const std::vector<ValueId>& ids, Observer* observer);
  const Plan& bind(int stage);
  void track(const Plan& plan);
  void run_for(const Plan& plan, const std::vector<int>& buffers, Observer* observer);
  std::vector<bool> steps_for(const Plan& plan, const std::vector<int>& buffers);
  int step_of(const Plan& plan, NodeId node) const;
  bool holds(const Plan& plan, int buffer) const;
  std::optional<Tensor> read_if_stored(ValueId id);

  /// Which buffers the arena holds.
  struct Contents {
    std::vector<bool> valid;
    std::array<std::map<std::size_t, int>, 2> holders;  ///< By side and offset.

    void write(const Plan& plan, const Step& step);
  };

  GraphExecutor::Impl& executor_;
  std::uint64_t plan_id_ = 0;
  Contents contents_;
  std::vector<bool> had_effects_;  // By node: it has run for these inputs, so a rerun is a replay.
  bool effects_allowed_ = true;
  bool whole_run_ = false;
  std::vector<ValueId> changed_;
};

}  // namespace opscope
