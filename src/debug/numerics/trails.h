#pragma once

#include <map>
#include <set>
#include <vector>

#include "debug/numerics/live_values.h"

namespace opscope {

/// What becomes of an Inf or a NaN, from the gravest down.
enum class Fate { kOutput, kHidden, kDiscarded };

/// Follows chosen elements through a capture, to learn which of them the outputs depend on. It may
/// take one to be used that is not, but never the reverse.
class Trails {
 public:
  struct End {
    Fate fate = Fate::kDiscarded;
    int64_t index = -1;  ///< Of the first of its elements that is known to have that fate.
  };

  /// To be called for each tensor, in this order: `enter`, any `is_marked` and `start`, `leave`.
  /// `input` gives the node's inputs.
  void enter(const ObservedTensor& seen, const std::function<HeldValue(ValueId)>& input);
  void leave(const ObservedTensor& seen, const Tensor& value);

  /// Whether this element of the tensor depends on any that is followed.
  bool is_marked(int64_t index) const;

  /// Follows these elements of the tensor. Trails are numbered from 0.
  void start(const ObservedTensor& seen, const std::vector<int64_t>& indices);

  /// By trail, once the capture is over.
  std::vector<End> ends() const;

 private:
  using Inputs = std::function<HeldValue(ValueId)>;

  int trail_of(int64_t mark) const;
  int64_t merged(int64_t a, int64_t b);
  void settle(int64_t mark, Fate fate);

  Tensor marks_of(const ObservedTensor& seen, ValueId id) const;
  Tensor through_elementwise(const ObservedTensor& seen);
  Tensor through_move(const ObservedTensor& seen, const Inputs& input) const;
  bool sizes_depend_on_marks(const ObservedTensor& seen) const;
  Tensor through_any(const ObservedTensor& seen, const Inputs& input);
  Tensor without_other_trails(const ObservedTensor& seen, const Inputs& input, int trail) const;

  LiveValues<Tensor> live_;
  Tensor current_;                        // The entered tensor's marks; undefined if it has none.
  std::vector<int64_t> first_marks_;      // By trail: the mark of its tensor's element 0.
  int64_t next_mark_ = int64_t{1} << 40;  // Far from any number that a Pad may add.
  std::vector<End> ends_;
  std::set<std::pair<int, int>> joins_;  // The first goes on wherever the second does.
  std::map<const ResolvedNode*, int64_t> from_bodies_;  // By If or Loop: a mark that has left it.
};

}  // namespace opscope
