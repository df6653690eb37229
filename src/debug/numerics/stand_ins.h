// Beside each of our tensors in a diff goes a stand-in: the reference's if it has one, and
// otherwise what our node makes of its inputs' stand-ins.
#pragma once

#include <cmath>

#include "debug/numerics/body_inputs.h"
#include "debug/numerics/live_values.h"

namespace opscope {

struct StandIn {
  HeldValue known{};
  HeldValue ours{};
  bool is_ours = true;        ///< It has the bits of our own tensor.
  std::string unchecked{};    ///< The first node behind it whose output the reference lacks,
  int64_t unchecked_at = 0;   ///< and its position.
  double size = 0;            ///< Its root mean square, unless it is a constant or an integer.
  double sqnr_db = INFINITY;  ///< Of ours, next to it.

  /// A node behind it whose result may rightly differ, so that ours may too.
  std::string excuse{};

  /// The reference lacks that result, so this is not what it had, and no error can be measured.
  bool is_blind = false;

  /// Its shape may rightly differ too, as NonZero's does after a random op.
  bool any_shape = false;

  void join(const StandIn& other) {
    is_ours &= other.is_ours;
    size = std::max(size, other.size);
    sqnr_db = std::min(sqnr_db, other.sqnr_db);
    if (!other.unchecked.empty() && (unchecked.empty() || other.unchecked_at < unchecked_at)) {
      unchecked = other.unchecked;
      unchecked_at = other.unchecked_at;
    }
    if (excuse.empty() || (other.is_blind && !is_blind)) excuse = other.excuse;
    is_blind |= other.is_blind;
    any_shape |= other.any_shape;
  }
};

/// Those that nodes still have to read. A body's inputs get theirs from the graph around it, or
/// from the trip before.
class StandIns {
 public:
  explicit StandIns(const ResolvedGraph& root) : bodies_(root) {}

  /// Null for a weight, and for an input that is the same on both sides.
  const StandIn* find(const ResolvedGraph& graph, ValueId id) const;

  /// Whether a node of this graph can be run again on stand-ins.
  bool cover(const ObservedTensor& seen) const {
    return !seen.runner.parent() || bodies_.find(seen.graph());
  }

  void set_input(const ResolvedGraph& root, ValueId id, StandIn stand_in) {
    inputs_[{&root, id}] = std::move(stand_in);
  }

  /// Comes before anything is asked about a tensor's node.
  void reach(const ResolvedGraph& graph, std::vector<int64_t> trips);

  void add(const ObservedTensor& seen, StandIn stand_in);

 private:
  using Key = std::pair<const ResolvedGraph*, ValueId>;

  BodyInputs bodies_;
  LiveValues<StandIn> live_;
  std::map<Key, StandIn> inputs_;
  std::map<Key, StandIn> results_;  // Of each body's latest trip.
  std::map<const ResolvedGraph*, std::vector<int64_t>> reached_;
};

}  // namespace opscope
