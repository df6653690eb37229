#include "debug/mixing/counterparts.h"

#include <algorithm>

namespace opscope {

Counterparts::Counterparts(const Program& original, const Program& quantized)
    : original_of(quantized.graph->values.size(), kNone) {
  const ResolvedGraph& ours = *original.graph;
  const ResolvedGraph& theirs = *quantized.graph;
  const Quantization found = follow_quantizer(quantized, &ours);
  const auto pair = [&](const std::string& name, ValueId id, const std::optional<Coding>& coding) {
    const auto match = ours.by_name.find(name);
    if (match == ours.by_name.end() || original.constants[match->second] ||
        quantized.constants[id] || original_of[id] != kNone ||
        (!coding && ours.values[match->second].dtype != theirs.values[id].dtype) ||
        (ours.values[match->second].producer == kNone) != (theirs.values[id].producer == kNone))
      return;
    if (common.emplace(match->second, Common{id, kNone, coding}).second)
      original_of[id] = match->second;
  };
  const auto read_by_maker = [&](ValueId id) {
    return theirs.nodes[theirs.values[id].producer].inputs[0];
  };
  for (const auto& [name, counterpart] : found.counterparts) {
    const ValueId id = theirs.by_name.at(name);
    if (is_float(theirs.values[id].dtype)) {
      pair(counterpart.original, read_by_maker(read_by_maker(id)), {});
    } else {
      pair(counterpart.original, id, counterpart.coding);
    }
  }

  for (const ValueId id : theirs.inputs) pair(theirs.values[id].name, id, {});
  std::vector<bool> is_read_as_computed(theirs.values.size());
  for (const ValueId id : theirs.outputs) is_read_as_computed[id] = true;
  for (const NodeId id : theirs.order) {
    const ResolvedNode& node = theirs.nodes[id];
    const bool dequantizes = node.op->name == "DequantizeLinear";
    if ((dequantizes || node.op->name == "QuantizeLinear") &&
        original_of[node.inputs[0]] != kNone && original_of[node.outputs[0]] == kNone) {
      const ValueId same = original_of[node.outputs[0]] = original_of[node.inputs[0]];
      if (dequantizes && common[same].rounded == kNone) common[same].rounded = node.outputs[0];
      continue;
    }
    for (const ValueId input : node.inputs) {
      if (input != kNone && !node.op->value) is_read_as_computed[input] = true;
    }
    for (const ValueId output : node.outputs) {
      const std::string& name = theirs.values[output].name;
      if (!found.added.contains(name)) pair(name, output, {});
    }
  }
  for (auto& entry : common) {
    Common& forms = entry.second;
    if (!forms.coding && is_read_as_computed[forms.computed]) forms.rounded = kNone;
  }
}

}  // namespace opscope
