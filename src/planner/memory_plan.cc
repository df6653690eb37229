#include <algorithm>
#include <map>
#include <set>

#include "planner/plan.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

/// Hands out ranges of an arena that grows as needed: the smallest gap that fits.
class Gaps {
 public:
  std::size_t take(std::size_t bytes) {
    auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) {
      const std::size_t old_end = end_;
      const bool open_end =
          !by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == end_;
      end_ += bytes - (open_end ? by_offset_.rbegin()->second : 0);
      give_back(old_end, end_ - old_end);
      best = by_size_.lower_bound({bytes, 0});
    }
    const auto [size, offset] = *best;
    remove(by_offset_.find(offset));
    if (size > bytes) give_back(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    if (const auto after = by_offset_.find(offset + bytes); after != by_offset_.end()) {
      bytes += after->second;
      remove(after);
    }
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      if (--before; before->first + before->second == offset) {
        offset = before->first;
        bytes += before->second;
        remove(before);
      }
    }
    by_offset_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

  std::size_t end() const { return end_; }

 private:
  void remove(std::map<std::size_t, std::size_t>::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    by_offset_.erase(gap);
  }

  std::map<std::size_t, std::size_t> by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
  std::size_t end_ = 0;
};

/// The arena buffer behind a slot, if there is one and it is not empty.
int arena_buffer(const Plan& plan, int slot) {
  const int id = slot == kNone ? kNone : plan.slots[slot].buffer;
  return id != kNone && plan.buffers[id].kind == Buffer::kArena && plan.buffers[id].bytes > 0
             ? id
             : kNone;
}

/// Whether output 0 may be written over `buffer`: every input that reads the buffer allows it, and
/// has each element at the address where the output's will go.
bool can_overwrite(const Plan& plan, const Step& step, int buffer) {
  const Slot& output = plan.slots[step.outputs[0]];
  if (plan.buffers[buffer].bytes != plan.buffers[output.buffer].bytes) return false;
  for (int i = 0; i < std::ssize(step.inputs); ++i) {
    if (arena_buffer(plan, step.inputs[i]) != buffer) continue;
    const Slot& input = plan.slots[step.inputs[i]];
    if (std::count(step.may_overwrite.begin(), step.may_overwrite.end(), i) == 0 ||
        input.offset != 0 || input.type.shape != output.type.shape ||
        input.stored != output.stored ||
        !same_strides(input.type.shape, input.strides, output.strides)) {
      return false;
    }
  }
  return true;
}

/// Whether it is a further part of joint results.
bool shares_first_buffer(const Plan& plan, const Step& step, int output) {
  return output != step.outputs[0] &&
         plan.slots[output].buffer == plan.slots[step.outputs[0]].buffer;
}

std::size_t padded_size(const Buffer& buffer) {
  return round_up(static_cast<int64_t>(buffer.bytes),
                  buffer.side == kDevice ? kDeviceAlignment : kHostAlignment);
}

}  // namespace

std::vector<int> last_uses(const Plan& plan) {
  std::vector<int> last(plan.buffers.size(), kNone);
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    for (const std::vector<int>* slots : {&plan.steps[i].inputs, &plan.steps[i].outputs}) {
      for (const int slot : *slots) {
        if (const int id = arena_buffer(plan, slot); id != kNone) last[id] = i;
      }
    }
  }
  return last;
}

void plan_memory(Plan& plan) {
  std::vector<int> last = last_uses(plan);
  std::array<Gaps, 2> arenas;
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    Step& step = plan.steps[i];
    plan.scratch_bytes[step.side] = std::max(plan.scratch_bytes[step.side], step.scratch_bytes);
    for (const int slot : step.outputs) {
      const int id = arena_buffer(plan, slot);
      if (id == kNone || shares_first_buffer(plan, step, slot)) continue;
      int taken = kNone;
      for (const int input : step.may_overwrite) {
        const int old = arena_buffer(plan, step.inputs[input]);
        if (slot == step.outputs[0] && old != kNone && last[old] == i &&
            can_overwrite(plan, step, old)) {
          taken = old;
        }
      }
      Buffer& buffer = plan.buffers[id];
      buffer.offset = taken == kNone ? arenas[buffer.side].take(padded_size(buffer))
                                     : plan.buffers[taken].offset;
      if (taken == kNone) continue;
      step.in_place = true;
      last[taken] = kNone;
    }
    for (const std::vector<int>* slots : {&step.inputs, &step.outputs}) {
      for (const int slot : *slots) {
        const int id = arena_buffer(plan, slot);
        if (id == kNone || last[id] != i) continue;
        last[id] = kNone;
        arenas[plan.buffers[id].side].give_back(plan.buffers[id].offset,
                                                padded_size(plan.buffers[id]));
      }
    }
  }
  plan.arena_bytes = {arenas[kHost].end(), arenas[kDevice].end()};
}

void check_no_overlap(const Plan& plan) {
  const std::vector<int> last = last_uses(plan);
  std::array<std::map<std::size_t, int>, 2> holders;  // By side and offset.
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    const Step& step = plan.steps[i];
    for (const int slot : step.outputs) {
      const int id = arena_buffer(plan, slot);
      if (id == kNone || shares_first_buffer(plan, step, slot)) continue;
      const Buffer& buffer = plan.buffers[id];
      const std::size_t end = buffer.offset + buffer.bytes;
      bool safe = end <= plan.arena_bytes[buffer.side];
      std::map<std::size_t, int>& held = holders[buffer.side];
      for (auto next = held.lower_bound(end); next != held.begin();) {
        const int other_id = std::prev(next)->second;
        const Buffer& other = plan.buffers[other_id];
        if (other.offset + other.bytes <= buffer.offset) break;
        const bool handed_over = last[other_id] == i && other.producer != i && step.in_place &&
                                 other.offset == buffer.offset &&
                                 can_overwrite(plan, step, other_id);
        safe &= last[other_id] < i || handed_over;
        held.erase(std::prev(next));
      }
      if (!safe) throw internal_error("the memory plan lets step {} overwrite a live tensor", i);
      held[buffer.offset] = id;
    }
  }
}

}  // namespace opscope
