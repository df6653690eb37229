// What one node of a model saw in a run, in whichever form the model is quantized.
#pragma once

#include "graph/resolved.h"
#include "vectors/golden.h"
#include "vectors/levels.h"

namespace opscope {

/// A tensor as real numbers, and how the model codes it, if it does.
struct SeenTensor {
  Tensor values{};  ///< float64.
  std::vector<float> scales{};
  Ints zeros{};  ///< As they would be for signed integers.
  int bits = 0;
  int axis = 0;  ///< Along which they vary.

  /// Those, if an integer-only kernel can take them for an activation of so many bits.
  std::optional<Levels> activation_levels(int wanted_bits) const;
};

class NodeView {
 public:
  NodeView(DebugExecutor& executor, NodeId id);

  const ResolvedNode& node() const { return node_; }
  AttributeReader attrs() const { return node_.attrs(); }

  /// Whether the op takes scales or zero points.
  bool is_quantized_op() const;

  /// The positions of the other inputs.
  const std::vector<int>& operands() const { return operands_; }

  Tensor input(int position) const;  ///< As it is; undefined if omitted.
  Tensor tensor(ValueId id) const;
  bool is_constant(ValueId id) const;
  const std::string& name_of(ValueId id) const { return graph_.values[id].name; }
  std::optional<NodeView> producer(int position) const;

  /// `axis` is the one along which the op's own scales for it would vary.
  SeenTensor seen(int position, int axis = 0) const;

  /// Without values.
  SeenTensor output_coding(int output = 0) const;

 private:
  Tensor named_input(const std::string& parameter) const;

  DebugExecutor& executor_;
  const ResolvedGraph& graph_;
  const ResolvedNode& node_;
  std::vector<int> operands_;
};

/// For a node that has an integer-only form. Otherwise returns false, and changes nothing.
bool quantize_as_layer(const NodeView& view, const VectorArithmetic& arithmetic, Golden& golden);

/// For any node of the domain "tflite".
void quantize_as_tflite(const NodeView& view, const VectorArithmetic& arithmetic, Golden& golden);

/// For any other: the node itself, between rounded inputs and rounded outputs. With 0 bits,
/// nothing is rounded.
void quantize_around(const NodeView& view, int bits, Golden& golden);

}  // namespace opscope
