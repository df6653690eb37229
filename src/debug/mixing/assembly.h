#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <unordered_map>

#include "executor/model_impl.h"

namespace opscope {

/// A model with some layers in a low precision.
struct Mixture {
  GraphFile file;  ///< Its nodes are in order.

  /// By tensor. Two mixtures' tensors with one signature are computed alike, from the inputs on.
  std::unordered_map<std::string, std::uint64_t> signatures;
};

/// Puts a mixture together from more nodes than it needs. Tensors go by keys: a letter for where
/// they come from, and then the name that they would like. An earlier letter has its way first.
class Assembly {
 public:
  /// The result has this model's inputs, outputs and metadata.
  explicit Assembly(const Model& original);

  static std::string input_key(const std::string& name) { return "a" + name; }

  void add_constant(const std::string& key, const Tensor& value) { constants_[key] = value; }

  /// Its inputs and outputs are keys. A second node for the same first output is passed over.
  /// Returns that key.
  std::string add(Node node);

  /// An output, or what a subgraph reads, must have its very name. `reader` is the first output of
  /// that subgraph's node.
  void set_output(const std::string& name, const std::string& key) { outputs_[name] = key; }
  void add_capture(const std::string& reader, const std::string& name, const std::string& key) {
    captures_[reader][name] = key;
  }

  /// Null for an input or a constant.
  Node* producer(const std::string& key);

  /// Those that the outputs need, producers first.
  std::vector<Node*> needed();

  Mixture finish(Opsets opsets);

 private:
  using Pins = std::map<std::string, std::string>;  // From names to keys.

  std::vector<std::string> keys_read_by(const Node& node) const;

  const Model& original_;
  std::deque<Node> nodes_;
  std::unordered_map<std::string, Node*> producers_;
  std::unordered_map<std::string, Tensor> constants_;
  Pins outputs_;
  std::map<std::string, Pins> captures_;
};

}  // namespace opscope
