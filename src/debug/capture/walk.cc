#include <algorithm>

#include "debug/capture/capture.h"
#include "runtime/watch.h"

namespace opscope {

void walk_tensors(const Runner& runner, TensorSource& source, const Receiver& receive,
                  const std::vector<bool>& needed) {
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
    poll_watcher();
    const std::vector<ValueId>& outputs = graph.nodes[node].outputs;
    const bool is_needed =
        needed.empty() || std::ranges::any_of(outputs, [&](ValueId id) { return needed[id]; });
    const bool can_run = std::ranges::all_of(
        graph.nodes[node].inputs, [&](ValueId id) { return id == kNone || input(id).defined(); });
    std::map<ValueId, Tensor> computed;
    for (const ValueId id : is_needed ? outputs : std::vector<ValueId>()) {
      const std::string& name = graph.values[id].name;
      if (name.empty() && !last_reader.contains(id)) continue;
      HeldValue known{known_value(runner, nullptr, id), {}};
      if (!known.defined()) known.tensor = source.take(name, {});
      const bool lacks = !known.defined();
      if (lacks && can_run && computed.empty()) computed = recompute(runner, {node}, input);
      if (lacks && can_run) known.tensor = computed.at(id);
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
