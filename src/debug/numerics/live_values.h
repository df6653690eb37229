#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "debug/capture/capture.h"

namespace opscope {

/// Keeps something for each tensor of a capture, until every node that reads it has been seen. So
/// it holds about as much as the run's own arena does.
template <class Kept>
class LiveValues {
 public:
  /// Null for a weight, an input, or a tensor that has not been seen.
  const Kept* find(const ResolvedGraph& graph, ValueId id) const {
    const auto found = kept_.find({&graph, id});
    return found == kept_.end() ? nullptr : &found->second.kept;
  }

  /// Keeps this for the tensor, and lets go of what its node was the last to read. A fused step's
  /// inputs stay until its own output has been seen.
  void add(const ObservedTensor& seen, Kept kept) {
    const ResolvedGraph& graph = seen.graph();
    if (const int count = readers(graph)[seen.id]; count > 0)
      kept_.insert_or_assign({&graph, seen.id}, Entry{std::move(kept), count});
    const std::vector<ValueId>& outputs = seen.node().outputs;
    const auto last = std::find_if(outputs.rbegin(), outputs.rend(),
                                   [&](ValueId id) { return !graph.values[id].name.empty(); });
    if (*last == seen.id && !seen.node().op->value) {
      for (const ValueId input : seen.node().inputs) read_.emplace_back(&graph, input);
    }
    if (seen.recomputed && !seen.is_unused()) return;
    for (const Key& key : std::exchange(read_, {})) {
      const auto found = kept_.find(key);
      if (found != kept_.end() && --found->second.readers == 0) kept_.erase(found);
    }
  }

 private:
  using Key = std::pair<const ResolvedGraph*, ValueId>;
  struct Entry {
    Kept kept;
    int readers;
  };

  const std::vector<int>& readers(const ResolvedGraph& graph) {
    const auto [entry, added] = readers_.try_emplace(&graph, graph.values.size());
    for (std::size_t i = 0; added && i < graph.nodes.size(); ++i) {
      if (graph.nodes[i].op->value) continue;  // It reads only a shape, before the run.
      for (const ValueId input : graph.nodes[i].inputs) {
        if (input != kNone) ++entry->second[input];
      }
    }
    return entry->second;
  }

  std::map<Key, Entry> kept_;
  std::map<const ResolvedGraph*, std::vector<int>> readers_;
  std::vector<Key> read_;
};

inline std::vector<std::string> emulation_notice(const DebugImpl& executor) {
  const std::optional<DType>& dtype = executor.graph().rounds_to;
  if (!dtype) return {};
  return {strf("this run emulates {}: its weights and every result are rounded to that", *dtype)};
}

/// Sorts rows, which are in the order that they were seen in, by their positions in the graph.
/// Returns each one's new place.
template <class Row>
std::vector<std::size_t> sort_rows(std::vector<Row>& rows, const std::vector<int64_t>& positions) {
  std::vector<std::size_t> order(rows.size());
  for (std::size_t i = 0; i < order.size(); ++i) order[i] = i;
  std::stable_sort(order.begin(), order.end(),
                   [&](auto a, auto b) { return positions[a] < positions[b]; });
  std::vector<Row> sorted;
  std::vector<std::size_t> places(rows.size());
  for (const std::size_t index : order) {
    places[index] = sorted.size();
    sorted.push_back(std::move(rows[index]));
  }
  rows = std::move(sorted);
  return places;
}

}  // namespace opscope
