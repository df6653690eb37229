// What fusions are written with. A pattern follows readers from node to node, whatever else needs
// the tensors between them, and offers what it found. The matcher checks what every fusion needs,
// and either fuses the nodes or notes why not. A pattern that offers nothing leaves no note.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <unordered_set>

#include "planner/fusion.h"

namespace opscope {

class Matcher;

/// Nodes that lead from some value to `value`. One with no value is a failed match, and every step
/// from it fails too.
struct Chain {
  ValueId value = kNone;
  std::vector<NodeId> nodes{};
  ValueId operand = kNone;  ///< The last node's other input, if it has two.
  std::string obstacle{};   ///< The first reason why it is only a near match.

  explicit operator bool() const { return value != kNone; }

  template <class... Args>
  void block(std::string_view format, const Args&... args) {
    if (obstacle.empty()) obstacle = strf(format, args...);
  }
};

/// An activation written as several nodes, and the op that they amount to.
struct SplitActivation {
  Chain chain;
  Unary function{};
  const char* op = "";
};

using Pattern = void(Matcher& matcher, NodeId start);
using ActivationPattern = SplitActivation(const Matcher& matcher, ValueId x, NodeId start);

/// A row of the table in fusion.cc. It has `match` or `find_activation`.
struct Fusion {
  std::string_view name;
  std::vector<std::string_view> starts{};  ///< The ops that it may start at; none for any.
  Pattern* match = nullptr;
  ActivationPattern* find_activation = nullptr;  ///< For an epilogue, or else a step of its own.
  DTypeSet results = only(DType::kFloat32) | only(DType::kFloat16) | only(DType::kBFloat16);
  bool is_epilogue = false;  ///< It appends to a product, on floats or on integers.
};

/// An earlier row has the first pick of the nodes.
const std::vector<Fusion>& fusion_table();

class Matcher {
 public:
  Matcher(BoundStage& stage, const Target& target);

  /// Starts at each node that is free, or is an open product.
  void apply_everywhere(const Fusion& fusion);
  void apply(const Fusion& fusion, NodeId start);

  /// Adds the chain's nodes to the group, which then gives the chain's value and replaces any
  /// earlier group of those nodes. Otherwise notes a near miss, and returns false.
  bool offer(Group group, const Chain& chain);

  /// Every pending node's group, in an order that can run.
  std::vector<Group> groups() &&;

  BoundStage& stage() const { return stage_; }
  const ResolvedNode& node(NodeId id) const { return stage_.graph().nodes[id]; }
  const std::string& name(ValueId id) const { return stage_.graph().values[id].name; }
  bool is_pending(NodeId id) const { return position_.contains(id); }
  bool enabled(const Fusion& fusion) const { return target_.fuses(fusion.name); }
  bool rounds_factors() const { return target_.rounds_factors(); }
  bool on_device() const { return on_device_; }  ///< Of the node that the pattern started at.

  /// The group that the node is in so far, which may be of it alone; and that group's result.
  Group group_of(NodeId id) const;
  ValueId result_of(NodeId id) const;

  /// Whether it is a float product with some of its epilogue, to which more may be appended.
  bool is_open_product(NodeId id) const;

  /// Whether the node is one of ONNX's ops, MatMulNBits or MultiHeadAttention, has one output, and
  /// is not yet fused.
  bool is_free(NodeId id) const { return id != kNone && is_plain(id) && !main_of_.contains(id); }
  bool is(NodeId id, std::string_view op) const {
    return id != kNone && node(id).op->name == op && is_free(id);
  }

  /// A free node that reads the chain's value and suits, or kNone.
  NodeId reader(const Chain& chain, const std::function<bool(NodeId)>& suits) const;

  // For a part that a pattern can do without: the free node on this device that reads or computes a
  // value, if the value is read just once.
  NodeId sole_reader(ValueId id) const;
  NodeId sole_source(ValueId id) const;

  /// The input of a two-input node that is not `known`; kNone if neither is.
  ValueId other_input(NodeId id, ValueId known) const;

  /// The operand beside `value`, if the node is `op` and has the two in an order that counts.
  ValueId operand_beside(NodeId id, std::string_view op, ValueId value) const;

  /// The value of a one-element constant.
  std::optional<double> scalar(ValueId id) const;

  /// The chain with this node appended.
  Chain extend(Chain chain, NodeId id) const;

  /// Likewise, if the node is `op` of the chain's value and this constant.
  Chain extend_by_constant(const Chain& chain, NodeId id, std::string_view op, double wanted) const;

  // The chain with a reader that is `op` of its value: alone, with an operand that suits, with a
  // constant, or with another value. Only Add and Mul may have the two the other way round.
  Chain then(const Chain& chain, std::string_view op) const;
  Chain then_if(const Chain& chain, std::string_view op,
                const std::function<bool(ValueId)>& suits) const;
  Chain then_constant(const Chain& chain, std::string_view op, double wanted) const;
  Chain then_with(const Chain& chain, std::string_view op, ValueId other) const;

  /// The chain with a reader that is `op` of `left` and its value.
  Chain then_from(const Chain& chain, std::string_view op, ValueId left) const;

  /// For a pattern that is past mistaking: the chain becomes `longer`, or breaks off for want of
  /// `what`.
  void expect(Chain& chain, Chain longer, std::string_view what) const;

 private:
  struct NearMiss {
    NodeId main;
    std::vector<NodeId> wanted;
    std::string text;
  };

  bool is_plain(NodeId id) const;
  bool is_here(NodeId id) const { return target_.wants_device(node(id)) == on_device_; }
  std::string obstacle_to(const Group& group) const;
  std::string other_use(ValueId id, const Group& group) const;

  BoundStage& stage_;
  const Target& target_;
  std::unordered_map<NodeId, int> position_;     // Among the pending nodes.
  std::unordered_map<NodeId, NodeId> main_of_;   // For each fused node.
  std::unordered_map<NodeId, Group> fused_;      // By main node.
  mutable std::unordered_set<ValueId> outputs_;  // The graph's, once a reason needs them.
  std::vector<NearMiss> near_misses_;
  const Fusion* fusion_ = nullptr;
  bool on_device_ = false;
};

}  // namespace opscope
