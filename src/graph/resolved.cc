#include "graph/resolved.h"

#include <algorithm>

#include "opscope/graph_executor.h"
#include "runtime/errors.h"
#include "runtime/nearest.h"

namespace opscope {

std::string ResolvedNode::label() const { return strf("node '{}' ({})", name, source->op); }

ValueId ResolvedGraph::add_value(Value value) {
  const auto id = static_cast<ValueId>(values.size());
  if (!value.name.empty()) by_name.emplace(value.name, id);
  values.push_back(std::move(value));
  return id;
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

NodeId find_node(const ResolvedGraph& graph, const NameOrIndex& which) {
  if (which.index && !graph.nodes.empty() && graph.nodes[0].source->position >= 0) {
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      if (graph.nodes[id].source->position == *which.index) return id;
    }
    throw invalid(
        "expected the index of an operator, found {}, which is a placeholder's or out of range",
        *which.index);
  }
  if (which.index) {
    if (*which.index >= 0 && *which.index < std::ssize(graph.nodes))
      return static_cast<NodeId>(*which.index);
    throw invalid("node {} is out of range; the model has {}", *which.index,
                  count_of(graph.nodes.size(), "node"));
  }
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (graph.nodes[id].name == which.name) return id;
  }
  std::vector<std::string> all;
  std::vector<std::string> namesakes;
  for (const ResolvedNode& node : graph.nodes) {
    all.push_back(node.name);
    if (node.source->name == which.name ||
        node.name == strf("{}#{}", which.name, node.source->position))
      namesakes.push_back(node.name);
  }
  if (!namesakes.empty()) {
    throw invalid("'{}' names {} nodes; expected one of {}", which.name, namesakes.size(),
                  quoted_list(namesakes));
  }
  const auto tensor = graph.by_name.find(which.name);
  if (const auto index = number_in<int>(which.name); index && tensor == graph.by_name.end())
    return find_node(graph, *index);
  if (tensor != graph.by_name.end() && graph.values[tensor->second].producer != kNone) {
    throw invalid("expected a node, found the tensor '{}', which node '{}' computes", which.name,
                  graph.nodes[graph.values[tensor->second].producer].name);
  }
  throw invalid("the model has no node '{}'{}", which.name, nearest_names(which.name, all));
}

NodeId dequantizer_of(const ResolvedGraph& graph, ValueId id) {
  const NodeId producer = id == kNone ? kNone : graph.values[id].producer;
  if (producer == kNone) return kNone;
  const Op& op = *graph.nodes[producer].op;
  return op.name == "DequantizeLinear" && !op.custom ? producer : kNone;
}

ValueId find_tensor(const ResolvedGraph& graph, const std::string& name) {
  const auto found = graph.by_name.find(name);
  if (found != graph.by_name.end()) return found->second;
  throw invalid("the model has no tensor '{}'{}", name, nearest_names(name, graph.all_names()));
}

}  // namespace opscope
