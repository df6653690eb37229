// The vectorised inner loops for 8-bit and 16-bit tensors. Like those of simd.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/unary.h"

namespace opscope {

/// How to read or write bytes. An int8 with its top bit flipped is a uint8 that is 128 larger, so
/// one loop serves both.
struct ByteCode {
  int flip = 0;
  int zero = 0;  ///< After flipping.
  float scale = 1;

  std::uint8_t zero_byte() const { return static_cast<std::uint8_t>(zero ^ flip); }
};

/// What becomes of rows of sums. Each array has a value for each column, and is padded to whole
/// panels.
struct IntegerRows {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  const std::int32_t* sums = nullptr;
  std::int64_t sums_stride = 0;
  const std::int32_t* whole_bias = nullptr;
  const float* scale = nullptr;
  const float* bias = nullptr;
  std::int64_t y_stride = 0;
};

/// LiteRT's last stage, for rows of sums. Each array has a value for each column, and is padded
/// likewise. Without `factors`, a sum is multiplied in Q31, and shifted right.
struct FixedPointRows {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  const std::int32_t* sums = nullptr;
  std::int64_t sums_stride = 0;
  const std::int32_t* bias = nullptr;
  const std::int32_t* multipliers = nullptr;
  const std::int32_t* shifts = nullptr;
  const double* factors = nullptr;
  const float* near_factors = nullptr;
  std::int64_t y_stride = 0;
  std::int32_t zero = 0;
  std::int32_t low = 0;  ///< These two count from the zero point.
  std::int32_t high = 0;
};

/// The same for the sum or the product of two tensors of bytes. The third of each is the result's.
struct FixedPointPair {
  bool adds = false;
  int flip = 0;
  int left_shift = 0;
  std::array<std::int32_t, 3> zeros{};  ///< The inputs' are those after flipping.
  std::array<std::int32_t, 3> multipliers{};
  std::array<std::int32_t, 3> shifts{};
  std::int32_t low = 0;
  std::int32_t high = 0;

  /// A sum in floats by these ratios gives the same level, if it lies this near to one.
  std::array<float, 2> ratios{};
  float sure_within = 0;
};

/// `count` runs of `length` levels. Steps are in bytes.
struct Runs {
  const std::uint8_t* x = nullptr;
  std::int64_t x_step = 0;
  std::byte* y = nullptr;
  std::int64_t y_step = 0;
  std::int64_t count = 0;
  std::int64_t length = 0;
};

/// A row of levels, or one that repeats.
struct Levels {
  const std::uint8_t* data = nullptr;
  std::int64_t step = 1;
  ByteCode code{};
};

struct IntegerKernels {
  using Bytes = const std::uint8_t*;

  void (*widen)(const Runs& runs, ByteCode code);  ///< To 16 bits, less the zero point.
  void (*flip)(const Runs& runs, int flip);

  void (*largest_of_taps)(const Bytes* taps, std::int64_t count, int flip, std::uint8_t* y,
                          std::int64_t channels);

  /// Of rows that follow one another, less their zero point. The sums must be exact in float32.
  void (*sum_levels)(Bytes x, std::int64_t rows, ByteCode code, float* sums, std::int64_t channels);

  /// Winograd's transforms for tiles of 2x2, whose 16 points lie `point_stride` apart. The first is
  /// of 4x4 taps, with at least 16 channels. The second gives two lines of two rows of sums.
  void (*to_points)(const Bytes* taps, ByteCode code, std::int16_t* points,
                    std::int64_t point_stride, std::int64_t channels);
  void (*from_points)(const std::int32_t* points, std::int64_t point_stride, std::int32_t* sums,
                      std::int64_t line_stride, std::int64_t columns);

  /// (sum + whole_bias) * scale + bias, as floats; or rounded, as levels from `low` to `high`.
  void (*scale_sums)(const IntegerRows& rows, const float* residual, float* y);
  void (*round_sums)(const IntegerRows& rows, ByteCode code, float low, float high,
                     std::uint8_t* y);

  void (*rescale_sums)(const FixedPointRows& rows, std::uint8_t* y);
  void (*rescale_pair)(const FixedPointPair& pair, Bytes a, Bytes b, std::uint8_t* y,
                       std::int64_t count);

  void (*quantize)(const float* x, ByteCode code, std::uint8_t* y, std::int64_t count);
  void (*dequantize)(Bytes x, ByteCode code, float* y, std::int64_t count);

  /// Dequantizes, applies kAdd, kSub or kMul, and quantizes.
  void (*combine)(Binary function, Levels a, Levels b, std::uint8_t* y, ByteCode code,
                  std::int64_t count);

  /// Through a table of 256. `y` may be `x`.
  void (*look_up)(Bytes table, Bytes x, std::uint8_t* y, std::int64_t count);

  /// Widens `range`, which is the least and the largest value so far.
  void (*extend_range)(const float* x, std::int64_t count, float* range);

  void (*from_float16)(const std::uint16_t* x, float* y, std::int64_t count);
  void (*to_float16)(const float* x, std::uint16_t* y, std::int64_t count);
  void (*from_bfloat16)(const std::uint16_t* x, float* y, std::int64_t count);
  void (*to_bfloat16)(const float* x, std::uint16_t* y, std::int64_t count);
};
const IntegerKernels& integer_kernels();

}  // namespace opscope
