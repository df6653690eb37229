// softmax(scale * q k + mask) v, without ever storing the scores.
#pragma once

#include "kernels/cuda/bodies/functions.h"

namespace opscope::cuda {

/// How many keys a row of the batch has, with its new ones and without.
struct Lengths {
  const std::int32_t* last_keys = nullptr;  ///< GroupQueryAttention's seqlens_k.
  const Fill* fill = nullptr;
  bool is_prompt = false;  ///< Without a fill: whether no key comes before the new ones.
  int tokens = 0;
  int most = 0;

  OPSCOPE_BODY bool is_first() const { return fill ? fill->past == 0 : is_prompt; }

  OPSCOPE_BODY int total(int64_t row) const {
    if (!last_keys) return fill ? static_cast<int>(fill->total) : most;
    return static_cast<int>(lesser<int64_t>(greater(last_keys[row], 0) + int64_t{1}, most));
  }

  OPSCOPE_BODY int before(int64_t row) const {
    return is_first() ? 0 : greater(total(row) - tokens, 0);
  }
};

/// What the kernels here work on.
struct Heads {
  enum { kQ, kK, kV, kMask, kY, kRow, kSink, kOperands };

  Walk<kOperands> heads{};
  int64_t row_strides[kRow] = {};  ///< k is [depth, keys], and the mask [queries, keys].
  int64_t column_strides[kRow] = {};
  int queries = 0;
  int depth = 0;
  int value_depth = 0;
  Lengths lengths{};
  bool causal = false;
  int window = 0;
  float scale = 1;
  float softcap = 0;
  float usual_sink = -INFINITY;  ///< A further score, whose value is zero.
  bool zero_nan_rows = false;
  Floats tensors[kRow] = {};
  Floats sinks{};

  struct Span {
    int begin;
    int end;
  };

  /// The keys that a query sees, in a row of the batch that has `total`, of which `before` are old.
  OPSCOPE_BODY Span span(int total, int before, int query) const {
    const int end = causal ? lesser(before + query + 1, total) : total;
    return {window > 0 ? greater(end - window, 0) : 0, end};
  }

  OPSCOPE_BODY int64_t offset(int operand, int row, int column) const {
    return row * row_strides[operand] + column * column_strides[operand];
  }

  OPSCOPE_BODY float score(float product, int64_t mask_at) const {
    const float scaled = softcap > 0 ? softcap * tanhf(product * scale / softcap) : product * scale;
    return tensors[kMask] ? scaled + tensors[kMask][mask_at] : scaled;
  }

  OPSCOPE_BODY float sink(int64_t at) const { return sinks ? sinks[at] : usual_sink; }

  OPSCOPE_BODY static float weight(float score, float top) {
    return score == -INFINITY ? 0 : expf(score - top);
  }

  /// The total is 0 if every key is masked.
  OPSCOPE_BODY float result(float sum, float total) const {
    return zero_nan_rows && !(total > 0) ? 0 : sum / total;
  }
};

/// A block takes a few queries of one head through the keys a tile at a time, rescaling its sums
/// whenever the largest score grows.
struct Attention : Heads {
  static constexpr const char* kName = "attention";
  static constexpr int kQueries = 8;
  static constexpr int kMaxDepth = 256;
  int64_t blocks = 0;
  int tile_keys = 0;

  int shared_floats() const {
    return kQueries * (depth + value_depth + tile_keys + 3) +
           tile_keys * ((depth > value_depth ? depth : value_depth) + 1);
  }

  template <class Block>
  OPSCOPE_BODY void operator()(Block& block, int64_t index) const {
    Digits digits{index};
    const int first = digits.next((queries + kQueries - 1) / kQueries) * kQueries;
    const int rows = lesser(queries - first, int{kQueries});
    const auto head = heads(digits.rest);
    const int keys = lengths.total(head.at[kRow]);
    const int before = lengths.before(head.at[kRow]);
    const auto read = [&](int operand, int row, int column) {
      return tensors[operand][head.at[operand] + offset(operand, row, column)];
    };

    float* q = block.shared();
    float* sums = q + kQueries * depth;
    float* weights = sums + kQueries * value_depth;
    float* tops = weights + kQueries * tile_keys;
    float* totals = tops + kQueries;
    float* shrink = totals + kQueries;
    float* tile = shrink + kQueries;  // Of keys, then of values.
    const int pitch = depth | 1;      // Odd, so that neighbouring keys lie in different banks.

    block.each(rows * depth, [&](int i) { q[i] = read(kQ, first + i / depth, i % depth); });
    block.each(rows * value_depth, [&](int i) { sums[i] = 0; });
    block.each(rows, [&](int r) {
      tops[r] = sink(head.at[kSink]);
      totals[r] = weight(tops[r], tops[r]);
    });
    const int end = span(keys, before, first + rows - 1).end;
    for (int key = span(keys, before, first).begin; key < end; key += tile_keys) {
      const int width = lesser(end - key, tile_keys);
      block.each(width * depth, [&](int i) {
        tile[i / depth * pitch + i % depth] = read(kK, i % depth, key + i / depth);
      });
      block.each(rows * width, [&](int i) {
        const int r = i / width;
        const int j = i % width;
        float dot = 0;
        for (int d = 0; d < depth; ++d) dot = fmaf(q[r * depth + d], tile[j * pitch + d], dot);
        const Span seen = span(keys, before, first + r);
        weights[i] = key + j >= seen.begin && key + j < seen.end
                         ? score(dot, head.at[kMask] + offset(kMask, first + r, key + j))
                         : -INFINITY;
      });
      block.each(rows, [&](int r) {
        float top = tops[r];
        for (int j = 0; j < width; ++j) top = fmaxf(top, weights[r * width + j]);
        shrink[r] = top == -INFINITY ? 1 : expf(tops[r] - top);
        tops[r] = top;
      });
      block.each(rows * width, [&](int i) { weights[i] = weight(weights[i], tops[i / width]); });
      block.each(width * value_depth,
                 [&](int i) { tile[i] = read(kV, key + i / value_depth, i % value_depth); });
      block.each(rows * value_depth, [&](int i) {
        const int r = i / value_depth;
        const int d = i % value_depth;
        float sum = 0;
        float total = 0;
        for (int j = 0; j < width; ++j) {
          sum = fmaf(weights[r * width + j], tile[j * value_depth + d], sum);
          total += weights[r * width + j];
        }
        sums[i] = sums[i] * shrink[r] + sum;
        if (d == 0) totals[r] = totals[r] * shrink[r] + total;
      });
    }
    block.each(rows * value_depth, [&](int i) {
      tensors[kY].set(head.at[kY] + offset(kY, first + i / value_depth, i % value_depth),
                      result(sums[i], totals[i / value_depth]));
    });
  }
};

/// One query, as a decoder's token has. A block takes a chunk of one head's keys, which like its
/// values are whole packs of one dtype. With several chunks it leaves `parts` for JoinChunks.
///
/// The chunks start at fixed keys, so the bits do not depend on a cache's capacity.
struct AttendOne : Heads {
  static constexpr const char* kName = "attend_one";
  static constexpr int kChunk = 512;
  static constexpr int kWorkers = 256;
  int64_t blocks = 0;
  int chunks = 1;
  float* parts = nullptr;  ///< For each block: its top score, its total, and its sums.

  int shared_floats() const { return depth + kChunk + kWorkers * kLanes; }

  template <class Block>
  OPSCOPE_BODY void operator()(Block& block, int64_t index) const {
    Digits digits{index};
    const int start = digits.next(chunks) * kChunk;
    const auto head = heads(digits.rest);
    const Span seen = span(lengths.total(head.at[kRow]), lengths.before(head.at[kRow]), 0);
    const int first = greater(seen.begin, start);
    const int keys = greater(lesser(seen.end, start + kChunk) - first, 0);
    const int packs = value_depth / kLanes;
    const int slices = kWorkers / packs;
    float* q = block.shared();
    float* weights = q + depth;
    float* sums = weights + kChunk;  // [slice, value_depth]

    block.each(depth, [&](int d) { q[d] = tensors[kQ][head.at[kQ] + offset(kQ, 0, d)]; });
    with_constant(tensors[kK].dtype, [&](auto dtype) {
      block.each(keys, [&](int j) {
        const int64_t at = head.at[kK] + offset(kK, 0, first + j);
        Pack<kLanes> dots{};
        OPSCOPE_UNROLL_SOME
        for (int d = 0; d < depth; d += kLanes) {
          const auto key = Floats{tensors[kK].data, dtype.value}.load<kLanes>(at + d);
          dots.fill([&](int lane) { return fmaf(q[d + lane], key.at[lane], dots.at[lane]); });
        }
        weights[j] = score(dots.sum(), head.at[kMask] + offset(kMask, 0, first + j));
      });
    });
    const float extra = start == 0 ? sink(head.at[kSink]) : -INFINITY;
    const float top = fmaxf(block.max(keys, [&](int j) { return weights[j]; }), extra);
    const float total = weight(extra, top) + block.sum(keys, [&](int j) {
      return weights[j] = weight(weights[j], top);
    });
    with_constant(tensors[kV].dtype, [&](auto dtype) {
      block.each(slices * packs, [&](int i) {
        Pack<kLanes> sum{};
        OPSCOPE_UNROLL_SOME
        for (int j = i / packs; j < keys; j += slices) {
          const int64_t at = head.at[kV] + offset(kV, first + j, 0) + i % packs * kLanes;
          sum.add_product(pack_of<kLanes>(weights[j]),
                          Floats{tensors[kV].data, dtype.value}.load<kLanes>(at));
        }
        OPSCOPE_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) sums[i * kLanes + lane] = sum.at[lane];
      });
    });
    block.each(value_depth, [&](int d) {
      float sum = 0;
      for (int slice = 0; slice < slices; ++slice) sum += sums[slice * value_depth + d];
      if (chunks == 1) return tensors[kY].set(head.at[kY] + offset(kY, 0, d), result(sum, total));
      float* own = parts + index * (2 + value_depth);
      own[2 + d] = sum;
      if (d > 0) return;
      own[0] = top;
      own[1] = total;
    });
  }
};

struct JoinChunks : Heads {
  static constexpr const char* kName = "join_chunks";
  int64_t count = 0;
  int chunks = 1;
  const float* parts = nullptr;

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i};
    const int d = digits.next(value_depth);
    const int64_t pitch = 2 + value_depth;
    const float* own = parts + digits.rest * chunks * pitch;
    float top = -INFINITY;
    for (int n = 0; n < chunks; ++n) top = fmaxf(top, own[n * pitch]);
    float total = 0;
    float sum = 0;
    for (int n = 0; n < chunks; ++n) {
      const float share = weight(own[n * pitch], top);
      total += share * own[n * pitch + 1];
      sum += share * own[n * pitch + 2 + d];
    }
    tensors[kY].set(heads(digits.rest).at[kY] + offset(kY, 0, d), result(sum, total));
  }
};

}  // namespace opscope::cuda
