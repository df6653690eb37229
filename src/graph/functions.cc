#include "graph/functions.h"

#include <unordered_map>

#include "runtime/errors.h"
#include "runtime/limits.h"

namespace opscope {
namespace {

/// Copies a function's nodes for one call: tensors renamed and attribute references filled in.
class Instantiation {
 public:
  Instantiation(const Function& function, Node call, std::string prefix)
      : function_(function), call_(std::move(call)), prefix_(std::move(prefix)) {
    if (call_.inputs.size() > function.inputs.size() ||
        call_.outputs.size() > function.outputs.size()) {
      throw invalid("function '{}' has {} and {}, but is called with {} and {}", function.name,
                    count_of(function.inputs.size(), "input"),
                    count_of(function.outputs.size(), "output"), call_.inputs.size(),
                    call_.outputs.size());
    }
    for (std::size_t i = 0; i < function.inputs.size(); ++i) {
      arguments_[function.inputs[i]] = i < call_.inputs.size() ? call_.inputs[i] : "";
    }
  }

  std::string tensor(const std::string& name) const {
    const auto argument = arguments_.find(name);
    if (argument != arguments_.end()) return argument->second;
    return name.empty() ? name : prefix_ + name;
  }

  std::vector<Node> nodes(const std::vector<Node>& originals) const {
    std::vector<std::string> names = unique_node_names(originals);
    std::vector<Node> copies = originals;
    for (std::size_t i = 0; i < copies.size(); ++i) {
      Node& copy = copies[i];
      copy.name = prefix_ + names[i];
      if (copy.device.empty()) copy.device = call_.device;
      for (std::string& name : copy.inputs) name = tensor(name);
      for (std::string& name : copy.outputs) name = tensor(name);
      copy.attrs = attributes(originals[i].attrs);
    }
    return copies;
  }

 private:
  Attributes attributes(const Attributes& originals) const {
    Attributes copies;
    for (const auto& [name, value] : originals.entries()) {
      if (const auto* reference = std::get_if<AttributeRef>(&value)) {
        const Attribute* given = call_.attrs.find(reference->name);
        if (!given) given = function_.defaults.find(reference->name);
        if (given) copies.set(name, *given);
      } else if (const auto* body = std::get_if<GraphPtr>(&value)) {
        copies.set(name, subgraph(**body));
      } else {
        copies.set(name, value);
      }
    }
    return copies;
  }

  GraphPtr subgraph(const Graph& original) const {
    auto copy = std::make_shared<Graph>();
    copy->inputs = original.inputs;
    for (Declaration& input : copy->inputs) input.name = tensor(input.name);
    for (const auto& [name, value] : original.constants) copy->constants[tensor(name)] = value;
    for (const std::string& name : original.outputs) copy->outputs.push_back(tensor(name));
    copy->nodes = nodes(original.nodes);
    return copy;
  }

  const Function& function_;
  Node call_;
  std::string prefix_;
  std::unordered_map<std::string, std::string> arguments_;
};

class Inliner {
 public:
  explicit Inliner(const std::vector<Function>& functions) {
    for (const Function& function : functions) {
      if (!functions_.emplace(std::pair(function.domain, function.name), &function).second) {
        throw invalid("function '{}' is defined twice; expected it once", function.name);
      }
    }
  }

  /// How many nodes these become, but for any in subgraphs that are passed as attributes.
  int64_t count(const std::vector<Node>& nodes, int depth) {
    check_nesting(depth);
    int64_t total = std::ssize(nodes);
    for (const Node& node : nodes) {
      if (const auto called = functions_.find({node.domain, node.op}); called != functions_.end())
        total += count(*called->second, depth + 1);
      for (const auto& entry : node.attrs.entries()) {
        if (const auto* body = std::get_if<GraphPtr>(&entry.second))
          total += count((*body)->nodes, depth + 1);
      }
      check_node_count(total);
    }
    return total;
  }

  Graph expand(Graph graph, int depth) {
    check_nesting(depth);
    if (depth > 0) check_node_count(made_ += std::ssize(graph.nodes));
    std::vector<std::string> names = unique_node_names(graph.nodes);
    std::vector<int> depths(graph.nodes.size(), depth);
    for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
      const auto called = functions_.find({graph.nodes[i].domain, graph.nodes[i].op});
      if (called == functions_.end()) {
        expand_subgraphs(graph.nodes[i], depths[i]);
        continue;
      }
      const Function& function = *called->second;
      within(strf("function '{}'", function.name), [&] {
        check_nesting(depths[i] + 1);
        made_ += std::ssize(function.nodes);
        check_node_count(made_);
      });
      // A subgraph's call may have the name of another graph's, but their tensors must differ.
      const int earlier = uses_[names[i]]++;
      const Instantiation body(
          function, graph.nodes[i],
          earlier == 0 ? names[i] + "/" : strf("{}~{}/", names[i], earlier + 1));
      graph.nodes[i] = results_of(graph.nodes[i], names[i], function, body);
      for (Node& node : body.nodes(function.nodes)) {
        names.push_back(node.name);
        depths.push_back(depths[i] + 1);
        graph.nodes.push_back(std::move(node));
      }
    }
    return graph;
  }

 private:
  int64_t count(const Function& function, int depth) {
    const auto [known, is_new] = sizes_.emplace(&function, -1);
    if (is_new) known->second = count(function.nodes, depth);
    if (known->second < 0)
      throw invalid("function '{}' calls itself; expected no recursion", function.name);
    return known->second;
  }

  static Node results_of(const Node& call, const std::string& name, const Function& function,
                         const Instantiation& body) {
    Node results;
    results.name = name;
    results.op = kFunctionResults;
    results.domain = "opscope";
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty()) continue;
      results.inputs.push_back(body.tensor(function.outputs[i]));
      results.outputs.push_back(call.outputs[i]);
    }
    return results;
  }

  void expand_subgraphs(Node& node, int depth) {
    Attributes expanded;
    for (const auto& [name, value] : node.attrs.entries()) {
      const auto* body = std::get_if<GraphPtr>(&value);
      expanded.set(name, body ? std::make_shared<const Graph>(expand(**body, depth + 1)) : value);
    }
    node.attrs = std::move(expanded);
  }

  std::map<std::pair<std::string, std::string>, const Function*> functions_;
  std::map<const Function*, int64_t> sizes_;  // -1 while it is being counted.
  std::unordered_map<std::string, int> uses_;
  int64_t made_ = 0;
};

}  // namespace

Graph inline_functions(const GraphFile& file) {
  Inliner inliner(file.functions);
  inliner.count(file.graph.nodes, 0);
  return inliner.expand(file.graph, 0);
}

}  // namespace opscope
