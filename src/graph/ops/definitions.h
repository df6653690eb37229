// The built-in ops, a family to a file, with the parameters that their kernels also need.
#pragma once

#include <vector>

#include "graph/op_def.h"

namespace opscope {

using OpDefs = std::vector<OpDef>;

void define_elementwise_ops(OpDefs& ops);
void define_view_ops(OpDefs& ops);
void define_data_ops(OpDefs& ops);
void define_linear_ops(OpDefs& ops);
void define_window_ops(OpDefs& ops);
void define_reduction_ops(OpDefs& ops);
void define_control_flow_ops(OpDefs& ops);
void define_checkpoint_ops(OpDefs& ops);

inline constexpr const char* kOwnDomain = "opscope";

/// Every output has the first input's shape.
Shapes same_shape(const OpContext& op);

/// For ops that only move data.
int64_t no_flops(const OpContext& op, const Shapes& outputs);

/// The same elements in the same order, under the output's shape.
std::optional<View> reshaped_view(const OpContext& op, const Shapes& outputs, int index);

/// Throws unless an input can be broadcast to `target` without changing it.
void expect_broadcasts_to(const OpContext& op, int input, const Shape& target);

/// MatMul or Gemm as a batch of [m,k] by [k,n] products.
struct MatMulGeometry {
  Shape batch;
  int64_t m = 1;
  int64_t k = 1;
  int64_t n = 1;
  Shape output;
  float alpha = 1;  ///< Scales the product.
  float beta = 1;   ///< Scales input 2.

  /// The strides of input 0 as [batch..., m, k], or of input 1 as [batch..., k, n], given those of
  /// the input itself.
  Strides matrix_strides(const OpContext& op, int input, const Strides& strides) const;
};
MatMulGeometry matmul_geometry(const OpContext& op);

/// A sliding window over the spatial axes of an [N, C, ...] input.
struct Window {
  Shape input;  ///< Like every member, over the spatial axes alone.
  Shape output;
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pads_begin;
  Ints pads_end;

  int rank() const { return rank_of(input); }
};
Window conv_window(const OpContext& op);
Window pool_window(const OpContext& op);

/// The axes that a Reduce op, ArgMax, ArgMin or a global pool reduces.
std::vector<bool> reduced_axes(const OpContext& op);

/// A tensor seen as [outer, size, inner].
struct AxisSplit {
  int64_t outer = 1;
  int64_t size = 1;
  int64_t inner = 1;
};
AxisSplit split_at(const Shape& shape, int axis);

/// Softmax and LogSoftmax normalise over `size`.
AxisSplit softmax_split(const OpContext& op);

/// Pad's amounts: for every axis the one before, then for every axis the one after.
Ints pad_amounts(const OpContext& op);

}  // namespace opscope
