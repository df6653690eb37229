#include "debug/profiling/memory_use.h"

#include "executor/state/growth.h"

#include <algorithm>
#include <numeric>

#include "graph/stored_tensors.h"

namespace opscope {
namespace {

struct Lifetime {
  const Slot* slot = nullptr;
  int first = 0;
  int last = kNone;
};

/// By buffer. A stage's inputs live throughout it, and its outputs to its end.
std::vector<Lifetime> lifetimes(const Plan& plan) {
  const std::vector<int> last = last_uses(plan);
  std::vector<Lifetime> lives(plan.buffers.size());
  for (const Slot& slot : plan.slots) {
    if (slot.buffer == kNone || lives[slot.buffer].slot) continue;
    const Buffer& buffer = plan.buffers[slot.buffer];
    const bool to_the_end = buffer.kind == Buffer::kBoundary;
    lives[slot.buffer] = {&slot, std::max(buffer.producer, 0),
                          to_the_end ? static_cast<int>(plan.steps.size()) - 1 : last[slot.buffer]};
  }
  // A cache that grows in place counts once, as its presents.
  for (const Step& step : plan.steps) {
    for (std::size_t i = 0; step.appends && i < step.outputs.size(); ++i) {
      const int past = past_of(step, i);
      if (past == kNone) continue;
      lives[plan.slots[past].buffer].last = kNone;
      lives[plan.slots[step.outputs[i]].buffer].first = 0;
    }
  }
  // So does storage that a step takes over.
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    const Step& step = plan.steps[i];
    if (!step.in_place) continue;
    const std::size_t offset = plan.buffers[plan.slots[step.outputs[0]].buffer].offset;
    for (const int input : step.may_overwrite) {
      const int id = plan.slots[step.inputs[input]].buffer;
      if (last[id] == i && plan.buffers[id].offset == offset) lives[id].last = i - 1;
    }
  }
  return lives;
}

}  // namespace

void MemoryTracker::add(const Runner& runner, const Plan& plan) {
  MemoryUse& blocks = blocks_[&runner];
  const auto grow = [](int64_t& bytes, const std::array<std::size_t, 2>& sides) {
    bytes = std::max(bytes, static_cast<int64_t>(sides[kHost] + sides[kDevice]));
  };
  grow(blocks.arena_bytes, plan.arena_bytes);
  grow(blocks.scratch_bytes, plan.scratch_bytes);

  const std::vector<Lifetime> lives = lifetimes(plan);
  const auto bytes_of = [&](std::size_t id) {
    return static_cast<int64_t>(plan.buffers[id].bytes);
  };
  std::vector<int64_t>& live = live_[plan.id];
  live.assign(plan.steps.size() + 1, 0);
  for (std::size_t id = 0; id < lives.size(); ++id) {
    if (lives[id].last < lives[id].first) continue;
    live[lives[id].first] += bytes_of(id);
    live[lives[id].last + 1] -= bytes_of(id);
  }
  std::partial_sum(live.begin(), live.end(), live.begin());

  const auto step = std::max_element(live.begin(), live.end()) - live.begin();
  if (live[step] <= peak_.peak_bytes) return;
  peak_ = {.peak_bytes = live[step], .peak_step = plan.steps[step].name};
  for (std::size_t id = 0; id < lives.size(); ++id) {
    const auto [slot, first, last] = lives[id];
    if (step < first || step > last || bytes_of(id) == 0) continue;
    peak_.peak_tensors.push_back({plan.name_of(*slot), bytes_of(id)});
  }
  std::stable_sort(peak_.peak_tensors.begin(), peak_.peak_tensors.end(),
                   [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
}

MemoryUse MemoryTracker::summary(const ResolvedGraph& graph) const {
  MemoryUse use = peak_;
  for (const auto& entry : blocks_) {
    use.arena_bytes += entry.second.arena_bytes;
    use.scratch_bytes += entry.second.scratch_bytes;
  }
  for (const StoredTensor& stored : stored_tensors(*graph.source))
    use.weight_bytes +=
        element_count(stored.type.shape) * static_cast<int64_t>(size_of(stored.type.dtype));
  return use;
}

}  // namespace opscope
