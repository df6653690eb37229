// Bodies that reduce or normalise. A block takes a contiguous row, and `y` may be `x`.
#pragma once

#include "kernels/cuda/bodies/common.h"

namespace opscope::cuda {

struct RowBody {
  int64_t blocks = 0;
  int64_t size = 0;
  const float* x = nullptr;
  float* y = nullptr;

  static int shared_floats() { return 0; }
};

struct Softmax : RowBody {
  static constexpr const char* kName = "softmax";
  bool logarithm = false;

  template <class Block>
  OPSCOPE_BODY void operator()(Block& block, int64_t row) const {
    const float* in = x + row * size;
    const float top = block.max(size, [&](int64_t i) { return in[i]; });
    const float total = block.sum(size, [&](int64_t i) { return expf(in[i] - top); });
    block.each(size, [&](int64_t i) {
      y[row * size + i] = logarithm ? in[i] - top - logf(total) : expf(in[i] - top) / total;
    });
  }
};

struct LayerNorm : RowBody {
  static constexpr const char* kName = "layer_norm";
  const float* scale = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;

  template <class Block>
  OPSCOPE_BODY void operator()(Block& block, int64_t row) const {
    const float* in = x + row * size;
    const auto count = static_cast<float>(size);
    const float mean = block.sum(size, [&](int64_t i) { return in[i]; }) / count;
    const float rest = block.sum(size, [&](int64_t i) { return in[i] - mean; }) / count;
    const auto centred = [&](int64_t i) { return in[i] - mean - rest; };
    const float squares = block.sum(size, [&](int64_t i) { return centred(i) * centred(i); });
    const float inverse = 1 / sqrtf(squares / count + epsilon);
    block.each(size, [&](int64_t i) {
      y[row * size + i] = centred(i) * inverse * scale[i] + (bias ? bias[i] : 0);
    });
  }
};

struct SumRows : RowBody {
  static constexpr const char* kName = "sum_rows";
  float divisor = 1;

  template <class Block>
  OPSCOPE_BODY void operator()(Block& block, int64_t row) const {
    const float total = block.sum(size, [&](int64_t i) { return x[row * size + i]; });
    block.each(1, [&](int64_t) { y[row] = total / divisor; });
  }
};

/// [outer, size, inner] to [outer, inner], a thread to a column.
struct ReduceColumns {
  static constexpr const char* kName = "reduce_columns";
  int64_t count = 0;
  int64_t size = 0;
  int64_t inner = 1;
  Binary function = Binary::kAdd;
  float divisor = 1;
  const float* x = nullptr;
  float* y = nullptr;

  OPSCOPE_BODY void operator()(int64_t i) const {
    const float* column = x + i / inner * inner * size + i % inner;
    float value = column[0];
    for (int64_t n = 1; n < size; ++n) value = apply(function, value, column[n * inner]);
    y[i] = value / divisor;
  }
};

}  // namespace opscope::cuda
