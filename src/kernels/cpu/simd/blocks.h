// Products with weights of 4 or 8 bits, which have a scale for each block of depths. Like the loops
// of simd.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "opscope/tensor.h"

namespace opscope {

/// Panels of `GemmKernels::panel_width` columns, each of which is read from end to end. For each
/// block a panel holds its columns' scales, then any zero points, and then levels as
/// [word][column]. A word has 32 bits of neighbouring depths, the earliest lowest, as MatMulNBits
/// stores them.
struct BlockFormat {
  int bits = 4;
  DType scales = DType::kFloat32;  ///< Or a 16-bit float that holds them all.
  int zero_bytes = 0;              ///< 1 or 4, a float. With 0, the zero point is the middle level.
  std::int64_t block = 0;          ///< A multiple of 16.
  std::int64_t blocks = 0;

  std::int64_t depth() const { return blocks * block; }

  // For each column.
  std::int64_t scale_bytes() const { return scales == DType::kFloat32 ? 4 : 2; }
  std::int64_t head_bytes() const { return scale_bytes() + zero_bytes; }
  std::int64_t block_bytes() const { return head_bytes() + block * bits / 8; }
  std::int64_t column_bytes() const { return blocks * block_bytes(); }

  /// The depths whose products are summed as integers. For more, 16 bits would not do.
  std::int64_t group() const { return block % 32 == 0 ? 32 : 16; }
};

/// c = a * weights + bias + addend. Each row of `a` has the format's whole depth.
struct BlockProduct {
  BlockFormat format;
  const std::byte* panels = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  const std::byte* a = nullptr;  ///< Floats, or what `quantize` wrote.
  std::int64_t a_stride = 0;     ///< In bytes.
  float* c = nullptr;
  std::int64_t c_stride = 0;
  const float* bias = nullptr;
  const float* addend = nullptr;
};

struct BlockKernels {
  /// For a few rows of floats.
  void (*multiply)(const BlockProduct& product);

  /// Depths [begin, end) of one panel as floats, where both are multiples of 16.
  void (*decode)(const BlockFormat& format, const std::byte* panel, std::int64_t begin,
                 std::int64_t end, float* to);

  /// Rounds each block of a row to 8 bits over its range, in `quantized_bytes`. Like the next, it
  /// is null on a CPU that cannot multiply bytes.
  void (*quantize)(const BlockFormat& format, const float* x, std::byte* to);
  void (*multiply_quantized)(const BlockProduct& product);
};
const BlockKernels& block_kernels();

/// The levels, and then a scale and a sum for each group.
inline std::int64_t quantized_bytes(const BlockFormat& format) {
  return format.depth() + format.depth() / format.group() * 8;
}

}  // namespace opscope
