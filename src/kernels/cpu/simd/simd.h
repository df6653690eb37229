// The vectorised inner loops. Each is compiled for several instruction sets; a getter returns the
// set that suits this CPU, so a kernel dispatches once, as it is prepared.
#pragma once

#include <cstdint>

#include "kernels/unary.h"

namespace opscope {

using std::int64_t;

/// Such as "AVX2".
const char* simd_target();

struct RowKernels {
  /// `y` may be `x`.
  void (*unary)(const Unary& function, const float* x, float* y, int64_t count);

  /// A step is 1, or 0 to repeat one value. `y` may be `a` or `b`.
  void (*binary)(Binary function, const float* a, int64_t a_step, const float* b, int64_t b_step,
                 float* y, int64_t count);

  /// y = x * scale + shift, where `step` applies to both of those.
  void (*affine)(const float* x, const float* scale, const float* shift, int64_t step, float* y,
                 int64_t count);

  void (*softmax)(const float* x, float* y, int64_t count, bool logarithm);

  /// `bias` may be null.
  void (*layer_norm)(const float* x, const float* scale, const float* bias, float epsilon, float* y,
                     int64_t count);

  float (*sum)(const float* x, int64_t count);

  /// to[j * to_stride + i] = from[i * from_stride + j], for 4-byte elements at any alignment.
  void (*transpose)(const void* from, int64_t from_stride, void* to, int64_t to_stride,
                    int64_t rows, int64_t columns);
};
const RowKernels& row_kernels();

/// c = activation(a * b + bias + addend), on blocks that fit the caches.
struct GemmBlock {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  const float* a = nullptr;
  int64_t a_stride = 0;
  const float* b = nullptr;  ///< Panels of `panel_width` columns, each stored row by row.
  int64_t panel_stride = 0;
  const float* b_next = nullptr;  ///< What to prefetch during the last panel, if anything.
  float* c = nullptr;
  int64_t c_stride = 0;
  const float* bias = nullptr;    ///< One for each column, if any.
  const float* addend = nullptr;  ///< Laid out as `c`, and possibly `c` itself.
  Unary activation{};
};

struct GemmKernels {
  int64_t tile_rows;
  int64_t panel_width;
  void (*multiply)(const GemmBlock& block);
};
const GemmKernels& gemm_kernels();

}  // namespace opscope
