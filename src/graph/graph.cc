#include "graph/graph.h"

#include <unordered_map>
#include <unordered_set>

#include "runtime/text.h"

namespace opscope {

std::string to_string(const TensorInfo& info) {
  if (!info.shape) return to_string(info.dtype) + "[...]";
  std::vector<std::string> dims;
  for (const Dim& dim : *info.shape) {
    dims.push_back(dim.size >= 0 ? std::to_string(dim.size) : dim.symbol);
    if (dims.back().empty()) dims.back() = "?";
  }
  return strf("{}[{}]", info.dtype, join(dims, ","));
}

std::vector<std::string> free_names(const Graph& graph) {
  std::unordered_set<std::string> known{""};
  for (const Declaration& input : graph.inputs) known.insert(input.name);
  for (const auto& constant : graph.constants) known.insert(constant.first);
  for (const Declaration& weight : graph.foreign_weights) known.insert(weight.name);
  for (const Node& node : graph.nodes) known.insert(node.outputs.begin(), node.outputs.end());

  std::vector<std::string> result;
  const auto read = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if (known.insert(name).second) result.push_back(name);
    }
  };
  for (const Node& node : graph.nodes) {
    read(node.inputs);
    for (const auto& entry : node.attrs.entries()) {
      if (const auto* body = std::get_if<GraphPtr>(&entry.second)) read(free_names(**body));
    }
  }
  read(graph.outputs);
  return result;
}

std::vector<std::string> unique_node_names(const std::vector<Node>& nodes) {
  std::unordered_map<std::string, int> uses;
  for (const Node& node : nodes) ++uses[node.name];
  std::vector<std::string> names;
  for (const Node& node : nodes) {
    std::string name = node.name;
    if (name.empty() || uses[name] > 1) {
      name = strf("{}#{}", name.empty() ? node.op : name, names.size());
      while (uses[name]++ > 0) name += "'";
    }
    names.push_back(std::move(name));
  }
  return names;
}

}  // namespace opscope
