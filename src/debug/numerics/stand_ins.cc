#include "debug/numerics/stand_ins.h"

#include "debug/numerics/tensor_error.h"

namespace opscope {

const StandIn* StandIns::find(const ResolvedGraph& graph, ValueId id) const {
  const auto input = inputs_.find({&graph, id});
  return input == inputs_.end() ? live_.find(graph, id) : &input->second;
}

void StandIns::reach(const ResolvedGraph& graph, std::vector<int64_t> trips) {
  const BodyInputs::Body* body = bodies_.find(graph);
  if (!body || (body->repeats && trips.empty())) return;
  if (const auto [at, is_new] = reached_.try_emplace(&graph, trips);
      !is_new && std::exchange(at->second, trips) == trips)
    return;
  const int64_t trip = body->repeats ? trips.back() : 0;
  if (body->repeats) trips.pop_back();
  reach(*body->around, trips);
  std::map<Key, StandIn> next;
  for (const auto& [id, source] : body->inputs) {
    const bool is_carried = source.carried != kNone && trip > 0;
    const auto result = results_.find({&graph, source.carried});
    const StandIn* from = !is_carried                ? find(*body->around, source.outer)
                          : result != results_.end() ? &result->second
                                                     : find(graph, source.carried);
    if (!from) continue;
    StandIn& stand_in = next[{&graph, id}] = *from;
    if (!source.axis || !from->known.defined()) continue;
    stand_in.known = {nullptr, slice_for_trip(from->known.value(), source, trip)};
    stand_in.ours = {nullptr, slice_for_trip(from->ours.value(), source, trip)};
    stand_in.is_ours = same_bits(stand_in.known.tensor, stand_in.ours.tensor);
  }
  for (const auto& input : body->inputs) inputs_.erase({&graph, input.first});
  inputs_.merge(next);
}

void StandIns::add(const ObservedTensor& seen, StandIn stand_in) {
  if (seen.runner.parent() && std::ranges::count(seen.graph().outputs, seen.id) > 0)
    results_[{&seen.graph(), seen.id}] = stand_in;
  live_.add(seen, std::move(stand_in));
}

}  // namespace opscope
