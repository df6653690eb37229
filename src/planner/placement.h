#pragma once

#include <unordered_map>
#include <unordered_set>

#include "planner/bound_stage.h"
#include "planner/plan.h"

namespace opscope {

/// Keeps track, while a plan is made, of where each value of one graph is, in what layout and
/// dtype. It adds the copies, conversions and transfers that bring a value to where a kernel wants
/// it.
class Placement {
 public:
  /// `splice` is kNone for the plan's own graph.
  Placement(Plan& plan, int splice, const BoundStage& stage, const Target& target);

  /// Gives each of the stage's inputs a boundary buffer.
  void import_inputs();

  /// Finds a composite's input wherever the graph around it has that.
  void borrow(ValueId id, const Placement& outer, ValueId outer_id);

  /// Makes a composite's result, from the graph inside it, a value with storage of its own, which
  /// the step that wrote it then names. With `anew`, that is a copy made last.
  int adopt(ValueId id, Placement& inner, ValueId inner_id, bool anew);

  /// The strides that a value has on `side`, or would have once brought there.
  Strides strides_on(ValueId id, Side side) const;

  /// Likewise the dtype that it lies in on the device.
  DType dtype_on_device(ValueId id) const;

  /// Whether it is of 16-bit floats, and was made in float32.
  bool is_widened(ValueId id) const;

  /// A slot that holds the value as asked; by default in the graph's dtype.
  int require(ValueId id, Side side, const Strides& strides, std::optional<DType> dtype = {},
              bool any_alignment = false);

  /// A slot with no storage, for weights that a kernel has packed.
  int add_packed(ValueId id);

  /// Where a value first appears, or a slot with no storage for a constant.
  int any_slot(ValueId id) { return stage_[id].constant ? add_packed(id) : scope_.home.at(id); }

  /// New storage for a result of the step that is added next.
  int add_result(ValueId id, Side side, Strides strides, DType stored);
  int add_dynamic_result(ValueId id);
  std::vector<int> add_joint_results(const std::vector<ValueId>& ids, const Kernel& kernel);

  /// Makes a view node's outputs further slots on its input's storage.
  void add_view(NodeId id);

  /// Makes a float32 value a further slot on the storage of a widened one.
  void add_alias(ValueId id, ValueId widened);

  /// Brings a stage's output into a boundary buffer.
  void export_value(ValueId id);

  /// Whether a view node had to be carried out by a copy, whose step now lists it.
  bool was_copied(NodeId view) const { return copied_views_.contains(view); }

 private:
  int add_slot(Slot slot);
  int add_buffer(Buffer buffer);
  int add_constant(ValueId id, Side side, const Strides& strides, DType dtype, bool any_alignment);
  int insert(Step step, ValueId id, int from, Side to, const Strides& strides, DType stored);
  int copy(ValueId id, int from, const Strides& strides, std::optional<DType> dtype = {});
  int convert(ValueId id, int from, DType dtype);
  int transfer(ValueId id, int from);
  int find(ValueId id, Side side, std::optional<DType> dtype, const Strides* strides) const;
  const Slot& home_of(ValueId id) const { return plan_.slots[scope_.home.at(id)]; }
  Side boundary_side(ValueId id) const;
  Side side_of(int slot) const { return plan_.buffers[plan_.slots[slot].buffer].side; }

  Plan& plan_;
  int splice_;
  Scope& scope_;
  const BoundStage& stage_;
  const Target& target_;
  std::unordered_map<ValueId, std::vector<int>> slots_of_;
  std::unordered_map<int, NodeId> rearranged_by_;  // The Transpose or the like behind a slot.
  std::unordered_set<NodeId> copied_views_;
};

}  // namespace opscope
