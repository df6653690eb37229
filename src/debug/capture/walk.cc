#include <algorithm>

#include "debug/capture/capture.h"

namespace opscope {

void walk_tensors(const Runner& runner, TensorSource& source, const Receiver& receive) {
  const ResolvedGraph& graph = runner.graph();
  std::vector<std::string> names;
  std::map<ValueId, NodeId> last_reader;
  for (const NodeId node : graph.order) {
    for (const ValueId id : graph.nodes[node].outputs) names.push_back(graph.values[id].name);
    for (const ValueId id : graph.nodes[node].inputs) last_reader[id] = node;
  }
  source.expect(names);
  std::map<ValueId, HeldValue> live;
  const auto input = [&](ValueId id) {
    return live.contains(id) ? live[id] : given_value(runner, id);
  };
  for (int64_t position = 0; const NodeId node : graph.order) {
    std::map<ValueId, Tensor> computed;
    for (const ValueId id : graph.nodes[node].outputs) {
      const std::string& name = graph.values[id].name;
      if (name.empty() && !last_reader.contains(id)) continue;
      HeldValue known{known_value(runner, nullptr, id), {}};
      if (!known.defined()) known.tensor = source.take(name, {});
      const bool lacks = !known.defined();
      if (lacks && computed.empty()) computed = recompute(runner, {node}, input);
      if (lacks) known.tensor = computed.at(id);
      if (last_reader.contains(id)) live[id] = known;
      if (!name.empty()) receive({runner, id, known, lacks, nullptr, node, position});
    }
    for (const ValueId id : graph.nodes[node].inputs) {
      if (last_reader[id] == node) live.erase(id);
    }
    ++position;
  }
}

}  // namespace opscope
