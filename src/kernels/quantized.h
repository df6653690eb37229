// The many spellings of a product of 8-bit tensors, as one.
#pragma once

#include "kernels/kernel.h"

namespace opscope {

namespace fused {
// As kConv and kMatMul, with kScale for the weights' scale, and the further inputs below.
inline constexpr const char* kIntegerConv = "<integer_conv>";
inline constexpr const char* kIntegerMatMul = "<integer_matmul>";
inline constexpr int kWeightZero = 5;
inline constexpr int kInputScale = 6;
inline constexpr int kInputZero = 7;
inline constexpr int kOutputScale = 8;
inline constexpr int kOutputZero = 9;
inline constexpr int kIntegerInputs = 10;

// Other ops between DequantizeLinear and QuantizeLinear. Each tensor's levels come with their scale
// and zero point, and the output's scale and zero point come last.
inline constexpr const char* kIntegerBinary = "<integer_binary>";    // Add, Sub or Mul.
inline constexpr const char* kIntegerUnary = "<integer_unary>";      // `activation`.
inline constexpr const char* kIntegerAverage = "<integer_average>";  // A pool.
inline constexpr const char* kIntegerConcat = "<integer_concat>";

// With these two inputs, kIntegerUnary quantizes its result by them and multiplies it by its input.
inline constexpr int kGateScale = 5;
inline constexpr int kGateZero = 6;

/// A view of levels that keep their meaning, with the view's own inputs.
inline constexpr const char* kIntegerView = "<integer_view>";
}  // namespace fused

/// Of a depthwise window or a pool. So many products of bytes still sum exactly in float32.
inline constexpr int64_t kMostIntegerTaps = 256;

/// Which input is what; kNone where there is none. The result is the exact sum of the products,
/// plus `whole_bias`. With any scale it becomes float32, and gains `bias`, `residual` and the
/// activation. With `y_scale` that is quantized again.
struct IntegerProduct {
  int w = 1;
  int x_zero = kNone;
  int w_zero = kNone;
  int x_scale = kNone;
  int w_scale = kNone;
  int y_scale = kNone;
  int y_zero = kNone;
  int whole_bias = kNone;
  int bias = kNone;
  int residual = kNone;

  /// In place of all scales: the sums are rescaled by these as `tflite.rescale` does it.
  int factors = kNone;
  int shifts = kNone;

  static IntegerProduct of(const KernelRequest& request);
};

}  // namespace opscope
