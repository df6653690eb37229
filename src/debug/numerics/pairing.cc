#include "debug/numerics/pairing.h"

#include <algorithm>

#include "debug/numerics/renames.h"

namespace opscope {

Pairing::Pairing(const DebugImpl& ours, const TensorSource& reference, const DiffOptions& options)
    : options_(options) {
  const Program& own = *ours.model().impl().program;
  follow_quantized_side(own, reference);
  if (!options.renames.empty()) check_names(*own.graph, reference);
  if (!across_quantization()) return;
  const Program* other = reference.program();
  quantized_ = side_ == Side::kOurs ? own.graph.get() : other->graph.get();
  if (other)
    weight_faults_ =
        side_ == Side::kOurs ? misrounded_weights(own, *other) : misrounded_weights(*other, own);
  our_ranges_ = ranges_in_use(own);
  if (side_ == Side::kOurs && reference.program())
    their_ranges_ = ranges_in_use(*reference.program());
}

void Pairing::check_names(const ResolvedGraph& ours, const TensorSource& reference) const {
  const auto names_in = [](const ResolvedGraph& graph) {
    const std::vector<std::string> all = graph.all_names();
    std::set<std::string> names(all.begin(), all.end());
    for_each_output(graph, [&](const ResolvedGraph& inner, ValueId id, NodeId) {
      names.insert(inner.values[id].name);
    });
    return names;
  };
  std::set<std::string> own = names_in(ours);
  std::set<std::string> other;
  if (reference.program()) other = names_in(*reference.program()->graph);
  for (std::string name : reference.names()) {
    other.insert(name);
    while (name.ends_with("@0")) name.resize(name.size() - 2);  // A loop's first trip.
    other.insert(name);
  }
  for (const auto& entry : quantization_.counterparts) {
    if (across_quantization()) (side_ == Side::kOurs ? own : other).insert(entry.second.original);
  }
  check_renames(options_, own, other);
}

Range Pairing::range_in_use(const ObservedTensor& seen, const Pair& pair) const {
  if (seen.runner.parent()) return {};
  if (const auto found = our_ranges_.find(seen.name()); found != our_ranges_.end())
    return found->second;
  const auto found = their_ranges_.find(pair.name);
  return found == their_ranges_.end() ? Range{} : found->second;
}

std::optional<std::string> Pairing::quantized_layer(const std::string& ours,
                                                    const Pair& pair) const {
  if (!quantized_) return std::nullopt;
  const auto result = quantized_->by_name.find(side_ == Side::kOurs ? ours : pair.name);
  if (result == quantized_->by_name.end()) return std::nullopt;
  // Back through the tensors that the quantizer added, to the original's or to weights.
  std::set<ValueId> seen{result->second};
  for (std::vector<ValueId> open{result->second}; !open.empty();) {
    const NodeId producer = quantized_->values[open.back()].producer;
    open.pop_back();
    if (producer == kNone) continue;
    for (const ValueId input : quantized_->nodes[producer].inputs) {
      if (input == kNone) continue;
      const std::string& name = quantized_->values[input].name;
      if (const auto fault = weight_faults_.find(name); fault != weight_faults_.end())
        return fault->second;
      if (quantization_.added.contains(name) && seen.insert(input).second) open.push_back(input);
    }
  }
  return pair.coding || seen.size() > 1 ? std::optional<std::string>("") : std::nullopt;
}

void Pairing::follow_quantized_side(const Program& own, const TensorSource& reference) {
  const Program* other = reference.program();
  const bool is_ours = is_quantized(*own.graph);
  if (other && is_ours == is_quantized(*other->graph)) return;
  if (is_ours) {
    quantization_ = follow_quantizer(own, other ? other->graph.get() : nullptr);
    if (other || holds_the_original(reference, *own.graph)) side_ = Side::kOurs;
  } else if (other) {
    quantization_ = follow_quantizer(*other, own.graph.get());
    side_ = Side::kTheirs;
    for (const auto& [name, counterpart] : quantization_.counterparts)
      by_original_[counterpart.original] = name;
  }
}

/// It has intermediate tensors, and none that only a quantized model has.
bool Pairing::holds_the_original(const TensorSource& stored, const ResolvedGraph& ours) const {
  bool intermediate = false;
  for (const std::string& name : stored.names()) {
    const auto found = ours.by_name.find(name);
    if (found == ours.by_name.end()) {
      intermediate |= ours.by_name.contains(name + "_quantized");
      continue;
    }
    if (name.ends_with("_quantized") || name.find("uantizeLinear_") != std::string::npos)
      return false;
    const NodeId producer = ours.values[found->second].producer;
    if (producer == kNone) continue;
    if (rounds_to_levels(ours.nodes[producer]) || tflite_coding(ours.nodes[producer])) return false;
    intermediate |= std::count(ours.outputs.begin(), ours.outputs.end(), found->second) == 0;
  }
  return intermediate;
}

Pairing::Pair Pairing::of(const std::string& ours) const {
  const auto coding = [](const Counterpart& each) { return each.coding ? &*each.coding : nullptr; };
  if (side_ == Side::kOurs && !options_.renames.contains(ours)) {
    if (quantization_.added.contains(ours)) return {};
    if (const auto found = quantization_.counterparts.find(ours);
        found != quantization_.counterparts.end())
      return {renamed(found->second.original, options_), coding(found->second),
              found->second.maker};
  }
  const std::string name = renamed(ours, options_);
  if (const auto found = by_original_.find(name); found != by_original_.end())
    return {found->second, coding(quantization_.counterparts.at(found->second))};
  return {is_added_there(name) ? "" : name};
}

}  // namespace opscope
