// The built-in ops, a family to a file, with the parameters that their kernels also need.
#pragma once

#include <vector>

#include "graph/composite.h"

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
void define_einsum_op(OpDefs& ops);
void define_normalization_ops(OpDefs& ops);
void define_attention_ops(OpDefs& ops);
void define_quantized_ops(OpDefs& ops);
void define_microsoft_ops(OpDefs& ops);
void define_microsoft_quantized_ops(OpDefs& ops);
void define_indexing_ops(OpDefs& ops);
void define_sampling_ops(OpDefs& ops);
void define_signal_ops(OpDefs& ops);
void define_recurrent_ops(OpDefs& ops);
void define_fixed_point_ops(OpDefs& ops);
void define_random_ops(OpDefs& ops);
void define_packed_ops(OpDefs& ops);
void define_retired_ops(OpDefs& ops);
void define_tflite_ops(OpDefs& ops);

inline constexpr const char* kOwnDomain = "opscope";
inline constexpr const char* kTfliteDomain = "tflite";
inline constexpr const char* kMicrosoftDomain = "com.microsoft";
inline constexpr const char* kConvAttrs =
    "kernel_shape?:ints group:int=1 auto_pad:string=NOTSET dilations?:ints pads?:ints "
    "strides?:ints";
inline constexpr const char* kPoolAttrs =
    "kernel_shape:ints auto_pad:string=NOTSET ceil_mode:int=0 dilations?:ints pads?:ints "
    "strides?:ints";

/// Adds ops with the same `types` and domain, each by its shape function or as a composite.
struct Adder {
  OpDefs& ops;
  DTypeSet types;
  const char* domain;

  OpDef& operator()(std::string name, std::string signature, std::string attrs,
                    std::function<Shapes(const OpContext&)> shapes) const;
  OpDef& operator()(std::string name, std::string signature, std::string attrs,
                    std::function<Parts(Composite&)> expand) const;
};
inline Adder adder(OpDefs& ops, DTypeSet types, const char* domain = "") {
  return {ops, types, domain};
}

/// The attribute `dtype`; else the first input's, or float32.
DTypes stated_or_first_dtype(const TypeContext& op);

/// Each input's, in order.
DTypes input_dtypes(const TypeContext& op);

/// Output i has the shape of input i, and as a view its strides.
Shapes input_shapes(const OpContext& op);
std::optional<View> each_input_as_it_is(const OpContext& op, const Shapes& outputs, int index);

/// Every output has the first input's shape.
Shapes same_shape(const OpContext& op);

/// For ops that only move data.
int64_t no_flops(const OpContext& op, const Shapes& outputs);

/// The same elements in the same order, under the output's shape.
std::optional<View> reshaped_view(const OpContext& op, const Shapes& outputs, int index);

/// `first` to `rank` - 1.
Ints axes_from(int first, int rank);

/// Throws unless the last two axes of input 0 have one size.
void expect_square_matrices(const OpContext& op);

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

/// With the strides, dilations and padding that the attributes give.
Window make_window(const OpContext& op, Shape input, Ints kernel);
Window pool_window(const OpContext& op);

/// For ConvTranspose, MaxUnpool and Col2Im: the window of the op that they undo. Its input is their
/// output, and its output their input.
Window transposed_window(const OpContext& op);
Window unpool_window(const OpContext& op);
Window column_window(const OpContext& op);

/// A convolution whose filters are this input.
Window conv_window(const OpContext& op, int filters = 1);

/// The axes that a Reduce op, ArgMax, ArgMin or a global pool reduces.
std::vector<bool> reduced_axes(const OpContext& op);

/// A tensor seen as [outer, size, inner].
struct AxisSplit {
  int64_t outer = 1;
  int64_t size = 1;
  int64_t inner = 1;
};
AxisSplit split_at(const Shape& shape, int axis);

/// The axis of Softmax, LogSoftmax or Hardmax, whose default changed with opset 13.
int softmax_axis(const OpContext& op);

/// They normalise over `size`.
AxisSplit softmax_split(const OpContext& op);

/// Pad's amounts: for every axis the one before, then for every axis the one after.
Ints pad_amounts(const OpContext& op);

/// For each of the `count` positions along one axis of its output: the input's that goes there, or
/// -1 for the constant.
Ints pad_sources(const OpContext& op, int axis, int64_t count);

Shapes gather_elements_shapes(const OpContext& op);
Shapes gather_nd_shapes(const OpContext& op);

enum class Reduction : std::uint8_t { kReplace, kAdd, kMul, kMax, kMin, kMean };
Reduction scatter_reduction(const OpContext& op);

struct Fourier {
  int axis = 0;
  int64_t length = 0;  ///< Of the whole signal.
  bool inverse = false;
  bool one_sided = false;
};
Fourier fourier(const OpContext& op);

struct LinearAttention {
  int64_t batch = 0;
  int64_t tokens = 0;
  int64_t query_heads = 0;
  int64_t key_heads = 0;
  int64_t state_heads = 0;
  int64_t output_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
};
LinearAttention linear_attention(const OpContext& op);

/// Over the axes from `axis` on, by the attribute `epsilon`.
Part normalize_rms(Composite& c, const Part& x, const Part& scale, int axis);

/// In float32. `a` and `b` are each a tensor, its scale and its zero point.
Part scaled_integer_matmul(Composite& c, const Parts& a, const Parts& b);

}  // namespace opscope
