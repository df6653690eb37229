// The vectorised inner loops for 8-bit and 16-bit tensors. Like those of simd.h.
#pragma once

#include <cstdint>

namespace opscope {

/// How to read or write bytes. An int8 with its top bit flipped is a uint8 that is 128 larger, so
/// one loop serves both.
struct ByteCode {
  int flip = 0;
  int zero = 0;  ///< After flipping.
  float scale = 1;

  std::uint8_t zero_byte() const { return static_cast<std::uint8_t>(zero ^ flip); }
};

/// sums = a * b, exactly. Values are 16 bits wide, and a "pair" is two neighbours in depth.
struct IntegerBlock {
  std::int64_t rows = 0;
  std::int64_t panels = 0;
  std::int64_t pairs = 0;
  const std::int16_t* a = nullptr;
  std::int64_t a_stride = 0;
  const std::int16_t* b = nullptr;       ///< As [panel][pair][panel_width][2].
  std::int32_t* sums = nullptr;          ///< Row by row, each of whole panels.
  const std::int16_t* b_next = nullptr;  ///< The panel to fetch during the last one.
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

struct IntegerKernels {
  using Bytes = const std::uint8_t*;

  std::int64_t tile_rows;
  std::int64_t panel_width;
  void (*multiply)(const IntegerBlock& block);

  /// Less the zero point.
  void (*widen)(Bytes x, ByteCode code, std::int16_t* y, std::int64_t count);

  /// For each channel, the sum over the taps of their values times `weights`, which are whole.
  void (*weigh_taps)(const Bytes* taps, std::int64_t count, ByteCode code, const float* weights,
                     std::int64_t weight_stride, std::int32_t* sums, std::int64_t channels);
  void (*largest_of_taps)(const Bytes* taps, std::int64_t count, int flip, std::uint8_t* y,
                          std::int64_t channels);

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

  void (*quantize)(const float* x, ByteCode code, std::uint8_t* y, std::int64_t count);
  void (*dequantize)(Bytes x, ByteCode code, float* y, std::int64_t count);
  void (*add)(Bytes a, ByteCode a_code, Bytes b, ByteCode b_code, std::uint8_t* y, ByteCode code,
              std::int64_t count);

  /// Widens `range`, which is the least and the largest value so far.
  void (*extend_range)(const float* x, std::int64_t count, float* range);

  void (*from_float16)(const std::uint16_t* x, float* y, std::int64_t count);
  void (*to_float16)(const float* x, std::uint16_t* y, std::int64_t count);
  void (*from_bfloat16)(const std::uint16_t* x, float* y, std::int64_t count);
  void (*to_bfloat16)(const float* x, std::uint16_t* y, std::int64_t count);
};
const IntegerKernels& integer_kernels();

}  // namespace opscope
