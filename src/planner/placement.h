#pragma once

#include <unordered_map>
#include <unordered_set>

#include "planner/bound_stage.h"
#include "planner/plan.h"
#include "planner/target.h"

namespace opscope {

/// Keeps track, while a plan is made, of where each value is and in what layout. It adds the copies
/// and transfers that bring a value to where a kernel wants it.
class Placement {
 public:
  Placement(Plan& plan, const BoundStage& stage, const Target& target);

  /// The strides that a value has on `side`, or would have once brought there.
  Strides strides_on(ValueId id, Side side) const;

  /// A slot that holds the value as asked.
  int require(ValueId id, Side side, const Strides& strides, bool any_alignment = false);

  /// A slot with no storage, for weights that a kernel has packed.
  int add_packed(ValueId id);

  /// New storage for a result of the step that is added next.
  int add_result(ValueId id, Side side, Strides strides);
  int add_dynamic_result(ValueId id);

  /// Makes a view node's outputs further slots on its input's storage.
  void add_view(NodeId id);

  /// Brings a stage's output into a boundary buffer.
  void export_value(ValueId id);

  /// Whether a view node had to be carried out by a copy, whose step now lists it.
  bool was_copied(NodeId view) const { return copied_views_.contains(view); }

 private:
  int add_slot(Slot slot);
  int add_buffer(Buffer buffer);
  int add_constant(ValueId id, Side side, const Strides& strides, bool any_alignment);
  int copy(int from, const Strides& strides);
  int transfer(int from);
  int find(ValueId id, Side side, const Strides* strides) const;
  Side side_of(int slot) const { return plan_.buffers[plan_.slots[slot].buffer].side; }

  Plan& plan_;
  const BoundStage& stage_;
  const Target& target_;
  std::unordered_map<ValueId, std::vector<int>> slots_of_;
  std::unordered_map<int, NodeId> rearranged_by_;  // The Transpose or the like behind a slot.
  std::unordered_set<NodeId> copied_views_;
};

/// The first of a side's kernels that accepts the request, with its name put in `step`. The CPU
/// falls back on a reference kernel, except for fused ops. `step.declined` gets the refusals.
std::optional<Kernel> choose_kernel(KernelRequest& request, Side side, const Target& target,
                                    Step& step);

}  // namespace opscope
