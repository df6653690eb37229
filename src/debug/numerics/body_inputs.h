#pragma once

#include <map>
#include <optional>
#include <vector>

#include "graph/resolved.h"

namespace opscope {

/// Where each input of a graph's If, Loop and Scan bodies comes from.
class BodyInputs {
 public:
  struct Source {
    ValueId outer = kNone;    ///< In the graph around. kNone for one that the loop makes itself.
    ValueId carried = kNone;  ///< The body's output that it is after the first trip.
    std::optional<int64_t> axis{};  ///< Along which each trip takes one slice of `outer`,
    bool backwards = false;         ///< and from which end.
  };

  struct Body {
    const ResolvedGraph* around = nullptr;
    bool repeats = false;
    std::map<ValueId, Source> inputs{};
  };

  explicit BodyInputs(const ResolvedGraph& root);

  /// Null for the root, and for a body whose inputs cannot be followed.
  const Body* find(const ResolvedGraph& graph) const;

 private:
  void add(const ResolvedGraph& graph);

  std::map<const ResolvedGraph*, Body> bodies_;
};

/// The part of a scanned tensor that one trip gets.
Tensor slice_for_trip(const Tensor& whole, const BodyInputs::Source& source, int64_t trip);

}  // namespace opscope
