// Exact products of 8-bit tensors. A lane holds four depths as bytes, a "quad", or two as 16-bit
// values, a "pair". Like the loops of simd.h.
#pragma once

#include <cstdint>

namespace opscope {

/// One panel of the right-hand matrix, as signed bytes in the order [quad][panel_width][4].
/// One of pairs has only `quads`, and its values are less their zero points.
struct BytePanel {
  const std::int8_t* quads = nullptr;
  const std::int32_t* totals = nullptr;  ///< Each column's sum, less its zero point.
  const std::int32_t* zeros = nullptr;   ///< Null if they are all 0.

  /// What has been taken out of `quads` so that no two products saturate: further vectors, with
  /// each one's depth. Those of the panel's vector v are from `excess_from[v]` to the next.
  const std::int8_t* excess = nullptr;
  const std::int32_t* excess_at = nullptr;
  const std::int32_t* excess_from = nullptr;
};

/// sums = (a - a_zero) * (b - zeros), exactly.
struct ByteBlock {
  std::int64_t rows = 0;
  std::int64_t columns = 0;         ///< At most a panel's.
  std::int64_t depth = 0;           ///< In bytes of a row.
  const std::uint8_t* a = nullptr;  ///< Unsigned levels with `flip` applied, padded to whole quads.
  std::int64_t a_stride = 0;
  int a_zero = 0;
  const std::int32_t* a_totals = nullptr;  ///< Each row's sum, if the panel has zero points.
  BytePanel b{};
  const std::int8_t* b_next = nullptr;  ///< What to fetch meanwhile.
  std::int32_t* sums = nullptr;         ///< With room for whole tiles.
  std::int64_t sums_stride = 0;

  // For rows that are windows of an image: where each starts, and where each four bytes lie from
  // there. Both are null otherwise.
  const std::int32_t* row_at = nullptr;
  const std::int32_t* word_at = nullptr;
};

/// A depthwise convolution's sums. A quad of `x` has one channel of four lines, one below another.
struct QuadWindows {
  const std::int32_t* x = nullptr;
  int x_zero = 0;
  std::int64_t channels = 0;
  std::int64_t pixels = 0;
  const std::int32_t* pixel_at = nullptr;  ///< It has kQuadPixels more, as `sums` has room for.
  std::int64_t taps = 0;
  const std::int32_t* tap_at = nullptr;
  const std::int32_t* weights = nullptr;  ///< Each channel's total, and then quads for each tap.
  std::int64_t weight_step = 0;
  std::int32_t* sums = nullptr;
};
inline constexpr int kQuadPixels = 8;

struct ByteKernels {
  std::int64_t tile_rows = 0;
  std::int64_t panel_width = 0;
  std::int64_t lanes = 0;
  void (*multiply_pairs)(const ByteBlock& block) = nullptr;

  /// Whether one instruction gives the exact sum of four products. Otherwise two are summed in 16
  /// bits, and the weights of those must add up to at most 128 in size.
  bool has_dot = false;
  int flip = 0;  ///< 0x80 where the instruction takes signed rows.

  void (*multiply)(const ByteBlock& block) = nullptr;  ///< Null if this CPU has neither way.
  void (*sum_rows)(const ByteBlock& block, std::int32_t* totals) = nullptr;
  bool (*saturates)(const std::int8_t* quad) = nullptr;  ///< In any lane of a vector.

  // These two need `has_dot`.
  void (*interleave)(const std::uint8_t* const* lines, int flip, std::int32_t* quads,
                     std::int64_t count) = nullptr;
  void (*weigh)(const QuadWindows& windows) = nullptr;
};

const ByteKernels& byte_kernels();

}  // namespace opscope
