// Matrix products that the library declines, and those whose weights stay in blocks.
#pragma once

#include "kernels/cuda/bodies/functions.h"

namespace opscope::cuda {

/// The walk gives the start of an element's row of a, of its column of b, and its place in c.
struct DirectMatMul {
  static constexpr const char* kName = "direct_matmul";
  int64_t count = 0;
  Walk<3> walk{};
  int64_t depth = 0;
  int64_t a_step = 0;
  int64_t b_step = 0;
  float alpha = 1;
  float beta = 1;
  Floats a{};
  Floats b{};
  Floats c{};
  Epilogue epilogue{};  ///< With no bias.

  OPSCOPE_BODY void operator()(int64_t i) const {
    const auto offsets = walk(i);
    float sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum = fmaf(a[offsets.at[0] + k * a_step], b[offsets.at[1] + k * b_step], sum);
    epilogue(Pack<1>{alpha * sum + (c ? beta * c[offsets.at[2]] : 0)}, i, 0);
  }
};

/// Rows of levels of 2, 4 or 8 bits, with a scale and a zero point for each block of them.
struct Blocks {
  Integers levels{};  ///< Bytes, with the earliest level in the lowest bits.
  int bits = 8;
  int block_shift = 0;  ///< A block's size is this power of two.
  int64_t width = 0;    ///< The levels in a row.
  int64_t blocks = 0;
  Floats scales{};
  Integers zeros{};  ///< Like the levels, with whole bytes for each row.
  Floats float_zeros{};
  float usual_zero = 0;

  OPSCOPE_BODY float at(int64_t row, int64_t k) const {
    return (level(levels, row * width + k) - zero(row, k)) * scale(row, k);
  }

  /// From `k` on, which like the width is a multiple of kLanes, without the scale. For uint8.
  OPSCOPE_BODY Pack<kLanes> steps(int64_t row, int64_t k) const {
    const int64_t index = (row * width + k) / kLanes;
    const float offset = zero(row, k);
    Pack<kLanes> pack;
    const auto unpack = [&](auto word, int each) {
      pack.fill([&](int i) {
        return static_cast<float>(static_cast<int>(word >> (i * each)) & ((1 << each) - 1)) -
               offset;
      });
    };
    if (bits == 4) {
      unpack(static_cast<const std::uint32_t*>(levels.data)[index], 4);
    } else if (bits == 8) {
      unpack(static_cast<const std::uint64_t*>(levels.data)[index], 8);
    } else {
      unpack(static_cast<const std::uint16_t*>(levels.data)[index], 2);
    }
    return pack;
  }

  OPSCOPE_BODY float scale(int64_t row, int64_t k) const {
    return scales[row * blocks + (k >> block_shift)];
  }

 private:
  OPSCOPE_BODY float level(const Integers& bytes, int64_t index) const {
    const int64_t byte = bytes[index * bits >> 3];
    return static_cast<float>(bits == 8 ? byte : byte >> (index * bits & 7) & ((1 << bits) - 1));
  }

  OPSCOPE_BODY float zero(int64_t row, int64_t k) const {
    if (float_zeros) return float_zeros[row * blocks + (k >> block_shift)];
    if (!zeros) return usual_zero;
    const int64_t spare = (bits == 8 ? 1 : bits == 4 ? 2 : 4) - 1;
    return level(zeros, row * ((blocks + spare) & ~spare) + (k >> block_shift));
  }
};

/// A few rows times such weights, with a warp to an output. The depth is a multiple of kLanes.
struct BlockDot {
  static constexpr const char* kName = "block_dot";
  int64_t blocks = 0;
  int rows = 1;
  int depth = 0;
  int64_t columns = 0;
  Floats x{};
  Blocks weights{};
  Epilogue epilogue{};

  static int shared_floats() { return 0; }
  static bool by_warps() { return true; }

  template <class Block>
  OPSCOPE_BODY void operator()(Block& block, int64_t index) const {
    Digits digits{index};
    const int64_t row = digits.next(rows);
    const int64_t column = digits.rest;
    const auto dot = [&](const Floats& a, const Blocks& w) {
      return block.sum(depth / kLanes, [&](int i) {
        const int k = i * kLanes;
        return a.load<kLanes>(row * depth + k).dot(w.steps(column, k)) * w.scale(column, k);
      });
    };
    float sum = 0;
    if (weights.bits == 4 && !weights.zeros && !weights.float_zeros &&
        weights.scales.dtype == x.dtype) {
      // The usual form, with all that would be a branch made a constant.
      with_constant(x.dtype, [&](auto dtype) {
        sum = dot({x.data, dtype.value}, {weights.levels,
                                          4,
                                          weights.block_shift,
                                          weights.width,
                                          weights.blocks,
                                          Floats{weights.scales.data, dtype.value},
                                          {},
                                          {},
                                          weights.usual_zero});
      });
    } else {
      sum = dot(x, weights);
    }
    block.each(1, [&](int) { epilogue(Pack<1>{sum}, row * columns + column, column); });
  }
};

/// All of such weights as floats, for a library's product with many rows.
struct Unblock {
  static constexpr const char* kName = "unblock";
  int64_t count = 0;  ///< Of packs.
  Blocks weights{};
  Floats y{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i * kLanes};
    const int64_t k = digits.next(weights.width);
    const Pack<kLanes> scale = pack_of<kLanes>(weights.scale(digits.rest, k));
    y.store(i * kLanes, apply(Binary::kMul, weights.steps(digits.rest, k), scale));
  }
};

/// GatherBlockQuantized of whole rows. An index out of range gives zeros.
struct GatherBlocks {
  static constexpr const char* kName = "gather_blocks";
  int64_t count = 0;
  int64_t rows = 0;
  Blocks table{};
  Integers indices{};
  Floats y{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i};
    const int64_t k = digits.next(table.width);
    const int64_t given = indices[digits.rest];
    const int64_t row = given < 0 ? given + rows : given;
    y.set(i, row >= 0 && row < rows ? table.at(row, k) : 0);
  }
};

}  // namespace opscope::cuda
