// ONNX Runtime's ops for language models, with what their kernels need to know.
#pragma once

#include "graph/op_def.h"

namespace opscope {

/// The weights of a MatMulNBits: for each of `n` columns, `blocks` blocks along the depth `k`.
struct BlockedWeights {
  enum Input : std::uint8_t { kA, kB, kScales, kZeros, kGroups, kBias };

  int64_t k = 0;
  int64_t n = 0;
  int64_t block = 0;
  int64_t blocks = 0;
  int bits = 0;

  int64_t row_bytes() const { return blocks * block * bits / 8; }
  int64_t zero_row_bytes() const { return ceil_div(blocks * bits, 8); }  ///< If they are packed.
};
BlockedWeights blocked_weights(const AttributeReader& attrs);

/// Element `index` of bytes that each hold several, the earliest in the lowest bits.
inline int packed_level(const void* bytes, int64_t index, int bits) {
  return static_cast<const std::uint8_t*>(bytes)[index * bits / 8] >> (index * bits % 8) &
         ((1 << bits) - 1);
}

/// A GatherBlockQuantized's table.
struct BlockedTable {
  Shape shape;   ///< In elements, several of which may share a byte.
  int bits = 8;  ///< That an element has in memory.
  int gather_axis = 0;
  int block_axis = 0;
  int64_t block = 0;
};
BlockedTable blocked_table(const OpContext& op);

struct GroupedAttention {
  enum Input : std::uint8_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLengths,
    kTotal,
    kCos,
    kSin,
    kPositions,
    kBias,
    kSinks
  };

  int64_t batch = 0;
  int64_t tokens = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t size = 0;     ///< Of a head.
  int64_t past = 0;     ///< The length of the past's buffer, which need not be full,
  int64_t present = 0;  ///< and that of the present's.
  int64_t total = 0;
  int64_t turned = 0;  ///< The pairs of each head that rotate.
  int64_t angles = 0;  ///< The positions that cos and sin have.
  bool packed = false;
  bool interleaved = false;
  bool causal = true;
  bool smooth = false;  ///< The softmax has a further score of 0, unless there are sinks.
  int64_t window = -1;
  float scale = 1;
  float softcap = 0;

  /// Where one of q, k and v lies: in which input, from which column, and in how long a row.
  struct Place {
    int input;
    int64_t column;
    int64_t width;
  };
  Place place_of(int input) const;

  /// How many keys a row of the batch has before its new ones. Throws if its `length`, which counts
  /// both, is impossible. A first prompt is padded on the right, and so has none.
  int64_t keys_before(int64_t length, bool is_first) const;

  /// Throws unless cos and sin have this position.
  void check_position(int64_t position) const;
};
GroupedAttention grouped_attention(const OpContext& op);

}  // namespace opscope
