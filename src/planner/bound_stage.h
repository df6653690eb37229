#pragma once

#include <unordered_map>
#include <vector>

#include "planner/program.h"

namespace opscope {

/// A stage with concrete shapes: its shape arithmetic folded, and its dead nodes dropped.
class BoundStage {
 public:
  /// One operand for each of the stage's inputs. The nodes that need an absent one are left out,
  /// without changing what is decided about the others.
  BoundStage(const Program& program, int stage, const std::vector<Operand>& inputs);

  const Program& program() const { return program_; }
  const ResolvedGraph& graph() const { return *program_.graph; }
  const Stage& stage() const { return stage_; }
  int index() const { return static_cast<int>(&stage_ - program_.stages.data()); }

  /// The nodes that must run, producers first.
  const std::vector<NodeId>& pending() const { return pending_; }
  const std::vector<NodeId>& folded() const { return folded_; }
  const std::vector<NodeId>& unused() const { return unused_; }

  /// Null if its shape is not known in this stage.
  const Operand* find(ValueId id) const;
  const Operand& operator[](ValueId id) const { return *find(id); }

  /// The pending nodes that read a value, once for each reading; kNone for any other use.
  const std::vector<NodeId>& readers(ValueId id) const;

  OpContext context(NodeId id) const { return context(id, graph().nodes[id].inputs); }
  OpContext context(NodeId id, const std::vector<ValueId>& inputs) const;

  /// A value that is in no graph, such as a folded bias.
  ValueId add_constant(const Constant& constant);

  /// Folds a pending node if it dequantizes weights. Compiling leaves such a one for a fusion to
  /// read past, and this is for when none has.
  bool fold_if_on_weights(NodeId id);

 private:
  void fold_node(NodeId id, OpContext op, const Shapes& shapes);
  bool bind(NodeId id);
  void drop_dead_nodes(const std::vector<NodeId>& blocked);

  const Program& program_;
  const Stage& stage_;
  mutable std::unordered_map<ValueId, Operand> facts_;  // Weights are added on first use.
  std::unordered_map<ValueId, std::vector<NodeId>> readers_;
  std::vector<NodeId> pending_;
  std::vector<NodeId> folded_;
  std::vector<NodeId> unused_;
  ValueId next_id_;
};

}  // namespace opscope
