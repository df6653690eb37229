// Finding patterns of float32 nodes that one kernel can compute.
#pragma once

#include <optional>
#include <string_view>
#include <unordered_set>

#include "planner/fusion.h"

namespace opscope {

/// Nodes that lead from some value to `value`. An empty one, with no value, is a failed match, and
/// every step from it fails too.
struct Chain {
  std::vector<NodeId> nodes;
  ValueId value = kNone;

  explicit operator bool() const { return value != kNone; }
};

class Matcher {
 public:
  Matcher(BoundStage& stage, const Target& target) : stage_(stage), target_(target) {}

  BoundStage& stage() const { return stage_; }
  const ResolvedNode& node(NodeId id) const { return stage_.graph().nodes[id]; }
  bool is_in_stage(NodeId id) const { return stage_.program().stage_of[id] == stage_.index(); }
  bool enabled(std::string_view fusion) const { return target_.fuses(fusion); }

  /// Whether a pattern may start at this node. If so, only nodes on its device are matched.
  bool start_at(NodeId id);
  bool on_device() const { return on_device_; }
  void claim(const std::vector<NodeId>& nodes) { claimed_.insert(nodes.begin(), nodes.end()); }
  bool is_claimed(NodeId id) const { return claimed_.contains(id); }

  /// Whether the node is free to be fused, and is one of ONNX's ops, or this one.
  bool is_free(NodeId id) const;
  bool is(NodeId id, std::string_view op) const { return is_free(id) && node(id).op->name == op; }

  /// The one node that reads the chain's value, if it is free and nothing else needs the value.
  NodeId sole_reader(const Chain& chain) const;

  /// The node that computes a value, if it is free and only one node reads the value.
  NodeId sole_source(ValueId id) const;

  /// The input of a two-input node that is not `known`; kNone if neither is.
  ValueId other_input(NodeId id, ValueId known) const;

  /// The value of a one-element constant.
  std::optional<double> scalar(ValueId id) const;
  bool is_near(ValueId id, double expected) const;

  /// The chain with this node appended.
  Chain extend(Chain chain, NodeId id) const;

  // The chain's next node, if it is `op` of the chain's value alone, with a constant, or with
  // another value. Only Add and Mul may have the two the other way round.
  Chain then(const Chain& chain, std::string_view op) const;
  Chain then_constant(const Chain& chain, std::string_view op, double constant) const;
  Chain then_with(const Chain& chain, std::string_view op, ValueId other) const;

  /// The operand beside `value`, if the node is `op` and has the two in an order that counts.
  ValueId operand_beside(NodeId id, std::string_view op, ValueId value) const;

  /// Whether these nodes are all that read the value.
  bool only_readers(ValueId id, const std::vector<NodeId>& nodes) const;

 private:
  BoundStage& stage_;
  const Target& target_;
  std::unordered_set<NodeId> claimed_;
  bool on_device_ = false;
};

struct Activation {
  Chain chain;
  Unary function;
};

/// GELU or swish written as several nodes, of which `first` reads `x`.
std::optional<Activation> match_split_activation_of(const Matcher& matcher, ValueId x,
                                                    NodeId first);

/// One of those as a step of its own.
std::optional<Group> match_split_activation(Matcher& matcher, NodeId id);

/// Conv, MatMul or Gemm, with the batch norm, bias, residual and activation that follow it.
std::optional<Group> match_product(Matcher& matcher, NodeId id);

/// Adds those to a group whose inputs are as for `fused::kConv`, and whose nodes so far are
/// `chain`. Fails for a Gemm whose C is not a plain bias.
Chain take_epilogue(Matcher& matcher, Group& group, Chain chain, bool is_conv);

/// A product, an Add or a MaxPool of dequantized tensors, with any QuantizeLinear after it; or a
/// product of integers, with the scaling after it.
std::optional<Group> match_integer_op(Matcher& matcher, NodeId id);

/// Moves a DequantizeLinear that all its readers bypass into the first of them.
void absorb_dequantizers(const BoundStage& stage, std::vector<Group>& groups);

/// From the product of q and k to the product with v.
std::optional<Group> match_attention(Matcher& matcher, NodeId id);

/// From the first ReduceMean to the scale and any bias.
std::optional<Group> match_layer_norm(Matcher& matcher, NodeId id);

/// From ReduceMax to the last Sub, for any floating-point type.
std::optional<Group> match_log_softmax(Matcher& matcher, NodeId id);

/// Element-wise ops in a row, on a device.
std::optional<Group> match_chain(Matcher& matcher, NodeId id);

/// Joins a convolution, a depthwise one and another, on the CPU.
void join_bottlenecks(const BoundStage& stage, const Target& target, std::vector<Group>& groups);

}  // namespace opscope
