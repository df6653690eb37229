#include "runtimes/source_graph.h"

#include <algorithm>
#include <queue>

#include "graph/support.h"
#include "runtime/text.h"

namespace opscope {

bool is_heavy(const std::string& op) {
  const std::string name = lower_case(op);
  const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
  return (has("conv") && !name.starts_with("convert")) ||
         std::ranges::any_of(std::array{"matmul", "matrixmul", "gemm", "fullyconnected", "einsum",
                                        "attention", "lstm", "gru", "rnn"},
                             has);
}

std::vector<std::string> tensors_read_by(const Node& node) {
  std::vector<std::string> names = node.inputs;
  std::erase(names, "");
  for (const auto& entry : node.attrs.entries()) {
    if (const auto* body = std::get_if<GraphPtr>(&entry.second))
      std::ranges::move(free_names(**body), std::back_inserter(names));
  }
  return names;
}

std::vector<int> producers_first(const Graph& graph) {
  std::unordered_map<std::string, int> producers;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) producers.emplace(name, i);
  }
  std::vector<int> waiting(graph.nodes.size());
  std::vector<std::vector<int>> readers(graph.nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string& name : tensors_read_by(graph.nodes[i])) {
      if (!producers.contains(name)) continue;
      readers[producers[name]].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int reader : readers[order.back()]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  return order;
}

SourceGraph::SourceGraph(const std::shared_ptr<const GraphFile>& file)
    : graph_(expanded_graph(file)) {
  add(*graph_, "", kNone, {});
  for (auto index = order_.rbegin(); index != order_.rend(); ++index) {
    Item& item = items_[*index];
    item.is_used |= item.is_output && (item.parent == kNone || items_[item.parent].is_used);
    for (const int producer : item.producers) items_[producer].is_used |= item.is_used;
  }
}

void SourceGraph::add(const Graph& graph, const std::string& prefix, int parent, Scope scope) {
  for (const Declaration& input : graph.inputs) scope[input.name] = {};
  for (const auto& entry : graph.constants) scope[entry.first] = {kNone, true};
  for (const Declaration& weight : graph.foreign_weights) scope[weight.name] = {kNone, true};
  const std::vector<std::string> names = unique_node_names(graph.nodes);
  for (const int position : producers_first(graph)) {
    const Node& node = graph.nodes[position];
    const int index = size();
    items_.push_back({prefix + names[position], &node, parent});
    if (!node.name.empty()) by_name_.emplace(node.name, index);
    connect(index, scope);
    for (const auto& [attribute, value] : node.attrs.entries()) {
      if (const auto* body = std::get_if<GraphPtr>(&value))
        add(**body, strf("{}/{}/", items_[index].name, attribute), index, scope);
    }
    order_.push_back(index);
    for (const std::string& name : node.outputs) {
      if (name.empty()) continue;
      scope[name] = {index, items_[index].is_constant};
      by_tensor_.emplace(name, index);
    }
  }
  for (const std::string& name : graph.outputs) {
    if (const int producer = scope[name].producer; producer != kNone)
      items_[producer].is_output = true;
  }
}

void SourceGraph::connect(int index, const Scope& scope) {
  Item& item = items_[index];
  const std::vector<std::string> read = tensors_read_by(*item.source);
  item.is_constant = item.is_passive =
      read.empty() ? item.op() == "Constant" : !item.op().starts_with("Random");
  for (const std::string& name : read) {
    const auto found = scope.find(name);
    const Origin origin = found == scope.end() ? Origin{} : found->second;
    item.is_constant &= origin.is_constant;
    item.is_passive &=
        origin.is_constant || (origin.producer != kNone && items_[origin.producer].is_passive);
    if (origin.producer == kNone || std::ranges::count(item.producers, origin.producer) > 0)
      continue;
    item.producers.push_back(origin.producer);
    items_[origin.producer].readers.push_back(index);
  }
  item.is_passive |= item.op() == "Shape" || item.op() == "Size";
}

int SourceGraph::producer_of(const std::string& tensor) const {
  const auto found = by_tensor_.find(tensor);
  return found == by_tensor_.end() ? kNone : found->second;
}

int SourceGraph::named(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? kNone : found->second;
}

}  // namespace opscope
