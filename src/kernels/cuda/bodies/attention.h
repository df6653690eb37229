#pragma once

#include "kernels/cuda/bodies/common.h"

namespace opscope::cuda {

/// softmax(scale * q k + mask) v, without ever storing the scores. A block takes a few queries of
/// one head through the keys a tile at a time, rescaling its sums whenever the largest score grows.
struct Attention {
  static constexpr const char* kName = "attention";
  static constexpr int kQueries = 8;
  static constexpr int kKeys = 64;
  static constexpr int kMaxDepth = 128;  ///< So that a block needs under 48 KiB.
  enum { kQ, kK, kV, kMask, kY, kOperands };

  int64_t blocks = 0;
  Walk<kOperands> heads;
  int64_t row_strides[kOperands] = {};  ///< k is [depth, keys], and the mask [queries, keys].
  int64_t column_strides[kOperands] = {};
  int queries = 0;
  int keys = 0;
  int depth = 0;
  int value_depth = 0;
  float scale = 1;
  bool zero_nan_rows = false;
  const float* inputs[kY] = {};
  float* y = nullptr;

  int shared_floats() const {
    return kQueries * (depth + value_depth + kKeys + 3) +
           kKeys * ((depth > value_depth ? depth : value_depth) + 1);
  }

  template <class Block>
  OPSCOPE_BODY void operator()(Block& block, int64_t index) const {
    const int groups = (queries + kQueries - 1) / kQueries;
    const int first = static_cast<int>(index % groups) * kQueries;
    const int rows = queries - first < kQueries ? queries - first : kQueries;
    const auto head = heads(index / groups);
    const auto offset = [&](int operand, int row, int column) {
      return head.at[operand] + row * row_strides[operand] + column * column_strides[operand];
    };
    const auto read = [&](int operand, int row, int column) {
      return inputs[operand][offset(operand, row, column)];
    };

    float* q = block.shared();
    float* sums = q + kQueries * depth;
    float* weights = sums + kQueries * value_depth;
    float* tops = weights + kQueries * kKeys;
    float* totals = tops + kQueries;
    float* shrink = totals + kQueries;
    float* tile = shrink + kQueries;  // Of keys, then of values.
    const int pitch = depth | 1;      // Odd, so that neighbouring keys lie in different banks.

    block.each(rows * depth, [&](int i) { q[i] = read(kQ, first + i / depth, i % depth); });
    block.each(rows * value_depth, [&](int i) { sums[i] = 0; });
    block.each(rows, [&](int r) {
      tops[r] = -INFINITY;
      totals[r] = 0;
    });
    for (int key = 0; key < keys; key += kKeys) {
      const int width = keys - key < kKeys ? keys - key : kKeys;
      block.each(width * depth, [&](int i) {
        tile[i / depth * pitch + i % depth] = read(kK, i % depth, key + i / depth);
      });
      block.each(rows * width, [&](int i) {
        const int r = i / width;
        const int j = i % width;
        float score = 0;
        for (int d = 0; d < depth; ++d) score = fmaf(q[r * depth + d], tile[j * pitch + d], score);
        weights[i] = score * scale + (inputs[kMask] ? read(kMask, first + r, key + j) : 0);
      });
      block.each(rows, [&](int r) {
        float top = tops[r];
        for (int j = 0; j < width; ++j) top = fmaxf(top, weights[r * width + j]);
        shrink[r] = top == -INFINITY ? 1 : expf(tops[r] - top);
        tops[r] = top;
      });
      block.each(rows * width, [&](int i) {
        weights[i] = weights[i] == -INFINITY ? 0 : expf(weights[i] - tops[i / width]);
      });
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
      const float total = totals[i / value_depth];  // 0 if every key is masked.
      y[offset(kY, first + i / value_depth, i % value_depth)] =
          zero_nan_rows && !(total > 0) ? 0 : sums[i] / total;
    });
  }
};

}  // namespace opscope::cuda
