#include "executor/arena.h"

namespace opscope {

void Arena::grow(Block& block, Side side, std::size_t bytes) const {
  if (block.memory && bytes <= block.bytes) return;
  block = {};  // First, so that the two are never held together.
  block = {target_.allocate(side, bytes), bytes};
}

void Arena::reserve(const Plan& plan) {
  for (const Side side : {kDevice, kHost}) {
    if (side == kDevice && !target_.device()) continue;
    grow(tensors_[side], side, plan.arena_bytes[side]);
    grow(scratch_[side], side, plan.scratch_bytes[side]);
  }
}

void Arena::share_with(Arena& other) {
  if (target_.device() || other.target_.device()) return;
  for (const auto blocks : {&Arena::tensors_, &Arena::scratch_}) {
    Block& ours = (this->*blocks)[kHost];
    Block& theirs = (other.*blocks)[kHost];
    ours = theirs = ours.bytes >= theirs.bytes ? ours : theirs;
  }
}

}  // namespace opscope
