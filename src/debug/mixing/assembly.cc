#include "debug/mixing/assembly.h"

#include <algorithm>
#include <bit>
#include <set>
#include <unordered_set>

namespace opscope {
namespace {

/// An LSTM may leave out its first.
const std::string& first_output(const Node& node) {
  static const std::string none;
  const auto found =
      std::ranges::find_if(node.outputs, [](const auto& key) { return !key.empty(); });
  return found == node.outputs.end() ? none : *found;
}

std::string claim(std::unordered_set<std::string>& taken, const std::string& wanted) {
  std::string name = wanted;
  for (int n = 1; !taken.insert(name).second; ++n)
    name = wanted + (n == 1 ? "_low" : strf("_low{}", n));
  return name;
}

}  // namespace

Assembly::Assembly(const Model& original) : original_(original) {}

std::string Assembly::add(Node node) {
  std::string first = first_output(node);
  if (producers_.contains(first)) return first;
  node.position = -1;
  Node& added = nodes_.emplace_back(std::move(node));
  for (const std::string& key : added.outputs) {
    if (!key.empty()) producers_[key] = &added;
  }
  return first;
}

Node* Assembly::producer(const std::string& key) {
  const auto found = producers_.find(key);
  return found == producers_.end() ? nullptr : found->second;
}

std::vector<std::string> Assembly::keys_read_by(const Node& node) const {
  std::vector<std::string> keys = node.inputs;
  if (const auto found = captures_.find(first_output(node)); found != captures_.end()) {
    for (const auto& pin : found->second) keys.push_back(pin.second);
  }
  std::erase(keys, "");
  return keys;
}

std::vector<Node*> Assembly::needed() {
  std::vector<Node*> order;
  std::unordered_set<const Node*> seen;
  std::vector<std::pair<Node*, bool>> stack;  // With whether its inputs are done.
  const std::vector<std::string>& outputs = original_.impl().graph().source->outputs;
  for (auto name = outputs.rbegin(); name != outputs.rend(); ++name)
    stack.emplace_back(producer(outputs_.at(*name)), false);
  while (!stack.empty()) {
    const auto [node, is_ready] = stack.back();
    stack.pop_back();
    if (is_ready) order.push_back(node);
    if (!node || is_ready || !seen.insert(node).second) continue;
    stack.emplace_back(node, true);
    const std::vector<std::string> keys = keys_read_by(*node);
    for (auto key = keys.rbegin(); key != keys.rend(); ++key)
      stack.emplace_back(producer(*key), false);
  }
  return order;
}

Mixture Assembly::finish(Opsets opsets) {
  const Graph& source = *original_.impl().graph().source;
  Mixture result{{.graph = {}, .functions = {}, .opsets = std::move(opsets)}, {}};
  Graph& graph = result.file.graph;
  graph.name = source.name;
  graph.outputs = source.outputs;
  graph.metadata = source.metadata;
  for (const Declaration& declared : source.value_info) {
    if (outputs_.contains(declared.name)) graph.value_info.push_back(declared);
  }

  // Names: the inputs', those that are pinned, and then the others by their keys' order.
  std::unordered_map<std::string, std::string> names{{"", ""}};
  std::unordered_set<std::string> taken;
  for (const Declaration& input : source.inputs) {
    if (source.constants.contains(input.name)) continue;
    graph.inputs.push_back(input);
    names[input_key(input.name)] = claim(taken, input.name);
  }
  const std::vector<Node*> nodes = needed();
  Pins pins = outputs_;
  std::set<std::string> keys;
  for (const Node* node : nodes) {
    if (const auto found = captures_.find(first_output(*node)); found != captures_.end())
      pins.insert(found->second.begin(), found->second.end());
    keys.insert(node->inputs.begin(), node->inputs.end());
    keys.insert(node->outputs.begin(), node->outputs.end());
  }
  std::multimap<std::string, std::string> aliases;  // Second names of a key.
  for (const auto& [name, key] : pins) {
    keys.insert(key);
    if (taken.insert(name).second && !names.emplace(key, name).second) aliases.emplace(key, name);
  }
  for (const std::string& key : keys) {
    if (!names.contains(key)) names[key] = claim(taken, key.substr(1));
    if (constants_.contains(key)) graph.constants[names[key]] = constants_[key];
    result.signatures[names[key]] = std::hash<std::string>()(key);
  }

  std::unordered_set<std::string> node_names;
  const auto add_aliases = [&](const std::string& key) {
    for (auto [alias, end] = aliases.equal_range(key); alias != end; ++alias) {
      graph.nodes.push_back({.name = claim(node_names, alias->second + "_copy"),
                             .op = "Identity",
                             .inputs = {names[key]},
                             .outputs = {alias->second}});
      result.signatures[alias->second] = result.signatures[names[key]];
    }
  };
  for (const std::string& key : keys) {
    if (!producer(key)) add_aliases(key);
  }
  for (const Node* node : nodes) {
    std::uint64_t signature = 0;
    for (const std::string& key : keys_read_by(*node))
      signature = (std::rotl(signature, 23) ^ result.signatures[names[key]]) * 0x9E3779B97F4A7C15;
    Node named = *node;
    named.name = claim(node_names, named.name);
    for (std::string& key : named.inputs) key = names[key];
    for (std::string& key : named.outputs) {
      key = names[key];
      result.signatures[key] ^= signature;
    }
    graph.nodes.push_back(std::move(named));
    for (const std::string& key : node->outputs) add_aliases(key);
  }
  return result;
}

}  // namespace opscope
