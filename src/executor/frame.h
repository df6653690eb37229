#pragma once

#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "executor/arena.h"

namespace opscope {

/// All that changes as a program runs, and what stays from one call to the next: the tensors that
/// enter and leave its stages, the arena, and where each plan's operands lie in those.
class Frame {
 public:
  /// What one plan needs, beyond itself, to run in this frame.
  struct Binding {
    std::weak_ptr<const Plan> plan;
    std::vector<void*> pointers;     ///< Each step's inputs and outputs, from its `first_pointer`.
    std::vector<const void*> bases;  ///< What those were worked out from.
    int moves = 0;  ///< How often the device's addresses have changed, which voids any recording.
    std::map<int, Recording> recordings;  ///< Of each stretch of device kernels, by its first step.
    bool settled = false;  ///< Those addresses were the last run's too, so recording should pay.
    bool proven = false;   ///< It has run to its end, so it may be recorded.
  };

  Frame(const Program& program, const Target& target);

  /// Gives an input its value, which must be aligned. It is read in place.
  void set_input(ValueId id, Tensor value);

  /// Offers memory for a stage's output, which is used if it has the right type.
  void set_storage(ValueId id, Tensor storage);

  /// Where steps are to write a stage's output.
  void write_on(ValueId id, Side side) { sides_[id] = side; }

  /// Those of a stage's inputs and outputs that lie on the device.
  std::vector<ValueId> on_device(const Stage& stage) const;

  /// A graph input or a stage's output, where it lies. It is current if `is_fresh`.
  const Tensor& held(ValueId id) const { return boundary_[id]; }

  /// The same in host memory.
  Tensor boundary(ValueId id) const { return target_.on(kHost, boundary_[id]); }
  bool is_fresh(ValueId id) const { return fresh_[id]; }
  void mark(ValueId id, bool fresh) { fresh_[id] = fresh; }

  /// One of the graph's outputs after a run: in place, if that is on the host.
  Tensor output(int index) const;

  /// Makes every stage's outputs stale.
  void forget_results();

  /// Provides a plan's memory, and makes it the active one. If that fails, none is.
  void activate(const std::shared_ptr<const Plan>& plan);
  void deactivate() { active_.reset(); }

  /// The plan whose tensors the arena holds, if any, and its binding.
  const Plan* plan() const { return active_.get(); }
  Binding& binding() const { return *binding_; }
  Arena& arena() { return arena_; }

  // These take a slot of the active plan, and the device must be idle.

  void* address_of(int slot) const { return address_in(*active_, slot); }

  /// A row-major copy of what the slot holds now, in the dtype that the graph gives it.
  Tensor read(int slot) const;

  /// Of those values, if they are floats that lie together on the device, which then works them
  /// out.
  std::optional<TensorStats> statistics_on_device(int slot) const;

  /// The reverse of `read`, for a slot that a step writes.
  void write(int slot, const Tensor& value);

 private:
  void provide(ValueId id, DType dtype, const Shape& shape, Side side);
  void bind_addresses(const Plan& plan, Binding& binding);
  void* address_in(const Plan& plan, int slot) const;

  const Program& program_;
  const Target& target_;
  std::vector<Tensor> boundary_;
  std::vector<bool> fresh_;
  std::vector<Side> sides_;
  Arena arena_;
  std::unordered_map<std::uint64_t, Binding> bindings_;  // By the plan's id.
  std::shared_ptr<const Plan> active_;
  Binding* binding_ = nullptr;
};

}  // namespace opscope
