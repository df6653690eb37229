#pragma once

#include <unordered_map>

#include "graph/resolved.h"

namespace opscope {

/// Whether an op, ours or a runtime's, is a convolution, a matrix product or made of them.
bool is_heavy(const std::string& op);

/// A model's nodes, those of subgraphs too, and what joins them. It needs no op to be known.
class SourceGraph {
 public:
  struct Item {
    std::string name;  ///< As a `ResolvedNode` has it.
    const Node* source = nullptr;
    int parent = kNone;
    std::vector<int> producers{};
    std::vector<int> readers{};
    bool is_constant = false;
    bool is_passive = false;  ///< It follows from weights and shapes alone.
    bool is_used = false;
    bool is_output = false;  ///< It makes one of its graph's.

    const std::string& op() const { return source->op; }
  };

  explicit SourceGraph(const std::shared_ptr<const GraphFile>& file);

  /// Producers first, and a subgraph's before the node that holds it.
  const std::vector<int>& order() const { return order_; }
  const Item& operator[](int index) const { return items_[index]; }
  int size() const { return static_cast<int>(items_.size()); }

  // Each is kNone if there is none.
  int producer_of(const std::string& tensor) const;
  int named(const std::string& name) const;  ///< By its name in the file.

 private:
  struct Origin {
    int producer = kNone;
    bool is_constant = false;
  };
  using Scope = std::unordered_map<std::string, Origin>;

  void add(const Graph& graph, const std::string& prefix, int parent, Scope scope);
  void connect(int index, const Scope& scope);

  GraphPtr graph_;
  std::vector<Item> items_;
  std::vector<int> order_;
  std::unordered_map<std::string, int> by_tensor_;
  std::unordered_map<std::string, int> by_name_;
};

/// A node's inputs, and then what its subgraphs read from outside.
std::vector<std::string> tensors_read_by(const Node& node);

/// The positions of a graph's nodes, producers first. Those of a cycle are left out.
std::vector<int> producers_first(const Graph& graph);

}  // namespace opscope
