// A checked graph: ops looked up, tensors numbered, dtypes known, nodes ordered.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/op_def.h"

namespace opscope {

using ValueId = int;
using NodeId = int;
inline constexpr int kNone = -1;

struct NameOrIndex;
struct ResolvedGraph;

struct Value {
  std::string name;  ///< Empty for an output that its node omits.
  DType dtype = DType::kFloat32;
  NodeId producer = kNone;
  ValueKind kind{};
  bool holds_shapes = false;  ///< It is the second of a sequence's two tensors; see sequences.h.
};

/// A graph attribute. The outer tensors that it reads are inputs, after its own.
struct Subgraph {
  std::shared_ptr<const ResolvedGraph> graph;
  std::vector<int> captures;  ///< For each of those, its position among the node's inputs.
};

struct ResolvedNode {
  std::string name;  ///< Unique; inside a subgraph, "NODE/ATTRIBUTE/NAME".
  const Node* source = nullptr;
  const Op* op = nullptr;
  int opset = kDefaultOpset;
  std::vector<ValueId> inputs;  ///< The node's own, kNone where omitted, then what subgraphs read.
  std::vector<ValueId> outputs;
  std::vector<Subgraph> subgraphs;
  std::vector<int> sequences{};  ///< The positions in `inputs` at which a sequence begins.
  bool has_side_effects = false;
  bool varies_by_trip = false;  ///< It draws random numbers, inside a loop.

  AttributeReader attrs() const { return op->attrs_of(*source); }

  /// As yet without inputs.
  OpContext context() const { return {source, opset, static_cast<int>(outputs.size()), {}, op}; }

  /// "node 'fc' (MatMul)".
  std::string label() const;
};

struct ResolvedGraph {
  GraphPtr source;  ///< Keeps each node's `source` alive.
  std::vector<Value> values;
  std::vector<ResolvedNode> nodes;  ///< In the file's order.
  std::vector<NodeId> order;        ///< Producers first, and otherwise as in the file.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::map<ValueId, Constant> constants;
  std::unordered_map<std::string, ValueId> by_name;
  std::optional<DType> rounds_to;  ///< When emulating: what each float32 result is rounded to.

  ValueId add_value(Value value);
  std::vector<std::string> all_names() const;

  /// Which values these are computed from, themselves included. The walk stops at `stops`, if any.
  std::vector<bool> ancestors(const std::vector<ValueId>& ids,
                              const std::vector<bool>& stops = {}) const;

  /// Which values are computed from these, themselves included.
  std::vector<bool> descendants(const std::vector<ValueId>& ids) const;
};

/// By name or index. The error for a name suggests what may have been meant.
NodeId find_node(const ResolvedGraph& graph, const NameOrIndex& which);
ValueId find_tensor(const ResolvedGraph& graph, const std::string& name);

/// The DequantizeLinear node that computes a value, or kNone.
NodeId dequantizer_of(const ResolvedGraph& graph, ValueId id);

/// Checks everything that does not depend on shapes.
std::shared_ptr<const ResolvedGraph> resolve(const std::shared_ptr<const GraphFile>& file);

}  // namespace opscope
