#pragma once

#include <array>

#include "planner/plan.h"
#include "planner/target.h"

namespace opscope {

/// The memory that steps share, on each side: intermediate tensors at the offsets that a plan gives
/// them, and scratch space. It grows to suit the largest plan so far.
class Arena {
 public:
  explicit Arena(const Target& target) : target_(target) {}

  /// What it held may be lost.
  void reserve(const Plan& plan);

  std::byte* tensors(Side side) const { return tensors_[side].memory.get(); }
  std::byte* scratch(Side side) const { return scratch_[side].memory.get(); }

  /// Makes both use the same host memory, where it is large enough, until `release`. Neither then
  /// keeps its tensors across the other's runs.
  void share_with(Arena& other);
  void release() { tensors_[kHost] = scratch_[kHost] = {}; }

 private:
  struct Block {
    Memory memory;
    std::size_t bytes = 0;
  };

  void grow(Block& block, Side side, std::size_t bytes) const;

  const Target& target_;
  std::array<Block, 2> tensors_;
  std::array<Block, 2> scratch_;
};

}  // namespace opscope
