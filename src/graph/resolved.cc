#include "graph/resolved.h"

#include <algorithm>

#include "runtime/text.h"

namespace opscope {

std::string ResolvedNode::label() const { return strf("node '{}' ({})", name, source->op); }

ValueId ResolvedGraph::add_value(Value value) {
  const auto id = static_cast<ValueId>(values.size());
  if (!value.name.empty()) by_name.emplace(value.name, id);
  values.push_back(std::move(value));
  return id;
}

std::vector<std::string> ResolvedGraph::names_of(const std::vector<ValueId>& ids) const {
  std::vector<std::string> names;
  names.reserve(ids.size());
  for (const ValueId id : ids) names.push_back(values[id].name);
  return names;
}

std::vector<std::string> ResolvedGraph::all_names() const {
  std::vector<std::string> names;
  for (const Value& value : values) {
    if (!value.name.empty()) names.push_back(value.name);
  }
  return names;
}

std::vector<bool> ResolvedGraph::ancestors(const std::vector<ValueId>& ids,
                                           const std::vector<bool>& stops) const {
  std::vector<bool> found(values.size());
  std::vector<ValueId> pending = ids;
  while (!pending.empty()) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (id == kNone || found[id]) continue;
    found[id] = true;
    if (values[id].producer == kNone || (!stops.empty() && stops[id])) continue;
    const std::vector<ValueId>& read = nodes[values[id].producer].inputs;
    pending.insert(pending.end(), read.begin(), read.end());
  }
  return found;
}

std::vector<bool> ResolvedGraph::descendants(const std::vector<ValueId>& ids) const {
  std::vector<bool> found(values.size());
  for (const ValueId id : ids) found[id] = true;
  for (const NodeId id : order) {
    const ResolvedNode& node = nodes[id];
    if (std::any_of(node.inputs.begin(), node.inputs.end(),
                    [&](ValueId input) { return input != kNone && found[input]; })) {
      for (const ValueId output : node.outputs) found[output] = true;
    }
  }
  return found;
}

}  // namespace opscope
