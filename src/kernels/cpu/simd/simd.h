// The vectorised inner loops. Each is compiled for several instruction sets; a getter returns the
// set that suits this CPU, so a kernel dispatches once, as it is prepared.
#pragma once

#include <cstdint>

#include "kernels/cpu/simd/integers.h"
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

  /// Replaces scores with exp(score * scale + mask - the largest such), and returns their sum.
  /// That largest, which is at least the lowest float, goes to `top`. `mask` may be null. The
  /// scores must be padded to whole vectors.
  float (*attend)(float* scores, float scale, const float* mask, int64_t count, float& top);

  void (*rms_norm)(const float* x, const float* scale, float epsilon, float* y, int64_t count);

  /// `bias` may be null.
  void (*layer_norm)(const float* x, const float* scale, const float* bias, float epsilon, float* y,
                     int64_t count);

  float (*sum)(const float* x, int64_t count);

  /// y = the sum of `rows` rows of `count`, which follow one another.
  void (*sum_rows)(const float* x, int64_t rows, float* y, int64_t count);

  /// By kMax or kMin, and NaN if any is.
  float (*extreme)(Binary function, const float* x, int64_t count);

  /// y[p * y_step] += the dot product of `weights` with the run at x + p * x_step, for each p.
  void (*add_dots)(const float* x, int64_t x_step, const float* weights, int64_t length, float* y,
                   int64_t y_step, int64_t count);

  /// to[j * to_stride + i] = from[i * from_stride + j], for 4-byte elements at any alignment.
  void (*transpose)(const void* from, int64_t from_stride, void* to, int64_t to_stride,
                    int64_t rows, int64_t columns);

  /// y = the sum over one or more taps of weights[tap] * the row at x + offsets[tap].
  void (*blend)(const float* x, const int64_t* offsets, const float* weights, int64_t taps,
                float* y, int64_t count);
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
  const float* b_next = nullptr;  ///< What to prefetch during the last panels, if anything.
  float* c = nullptr;
  int64_t c_stride = 0;
  const float* bias = nullptr;    ///< One for each column, if any.
  const float* addend = nullptr;  ///< Laid out as `c`, and possibly `c` itself.
  Unary activation{};
  const std::int32_t* a_offsets = nullptr;  ///< Where each depth lies in a row, if not in order.
};

struct GemmKernels {
  int64_t tile_rows;
  int64_t panel_width;
  void (*multiply)(const GemmBlock& block);

  /// The same where each "float" of `a` and `b` is two neighbours in depth, as bfloat16. Null
  /// without an instruction for that.
  void (*multiply_pairs)(const GemmBlock& block);

  /// Rounds rows of floats to such pairs. Strides count floats.
  void (*round_to_pairs)(const float* x, int64_t x_stride, float* y, int64_t y_stride, int64_t rows,
                         int64_t pairs);

  /// Joins each two rows of a panel, whose values are bfloat16 already.
  void (*pair_rows)(const float* x, void* y, int64_t count);
};
const GemmKernels& gemm_kernels();

/// A few queries against rows of keys or values, which are read where they lie.
struct CacheRows {
  int64_t queries = 0;
  int64_t count = 0;
  int64_t depth = 0;
  const float* cache = nullptr;
  int64_t cache_stride = 0;
  float* heads = nullptr;  ///< [queries, depth].
  float* scores = nullptr;
  int64_t score_stride = 0;
};

struct CacheKernels {
  void (*score)(
      const CacheRows& rows);  ///< scores = heads * keys'. It may write 3 more of each row.
  void (*weigh)(const CacheRows& rows);  ///< heads += scores * values.

  /// Rotates the pairs x[i] and x[pairs + i] into y.
  void (*rotate)(const float* x, const float* cos, const float* sin, int64_t pairs, float* y);
};
const CacheKernels& cache_kernels();

/// Where channels-last pixels go: y = activation(value + bias + residual).
struct PixelOutput {
  float* y = nullptr;
  int64_t channels = 0;
  const float* bias = nullptr;
  const float* residual = nullptr;  ///< Laid out as `y`, and possibly `y` itself.
  Unary activation{};
};

inline constexpr int64_t kMostGroupChannels = 64;

/// Neighbouring output pixels whose windows have the same lines inside the input. Steps count
/// elements.
struct WindowRow {
  enum Mode { kWeigh, kSum, kMax };

  Mode mode = kWeigh;
  const void* x = nullptr;  ///< The start of the first of those lines.
  int64_t length = 0;       ///< Of a line. Taps beyond either end are left out.
  int64_t origin = 0;       ///< Where in it the first pixel's first tap lies.
  int64_t pixels = 0;
  int64_t pixel_step = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_step = 0;
  int64_t column_step = 0;
  float factor = 1;                ///< Of a sum.
  const float* weights = nullptr;  ///< Each tap's are padded to whole vectors.
  int64_t weight_row_step = 0;
  int64_t weight_column_step = 0;

  /// If given, each tap's weights are [group][channel][filter], and not one for each channel.
  int64_t group_channels = 0;
  int64_t group_filters = 0;

  /// If given, `x` is of bytes, and the output is only their sums as int32, which must be exact.
  const ByteCode* code = nullptr;
};
using SlideWindow = void (*)(const WindowRow& row, const PixelOutput& output);
SlideWindow window_slider();

/// A channels-last image, and the corner of a tile in it, which may lie in the padding.
struct Plane {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  int64_t y = 0;
  int64_t x = 0;

  int64_t size() const { return height * width * channels; }
  bool holds(int64_t i, int64_t j) const {
    return y + i >= 0 && y + i < height && x + j >= 0 && x + j < width;
  }
  int64_t offset(int64_t i, int64_t j) const { return ((y + i) * width + x + j) * channels; }
};

/// A transformed tile's points lie `point_step` floats apart, each padded to whole vectors.
struct WinogradKernels {
  /// From [channel][tap][width] to [channel][width] at each point.
  void (*filters)(const float* panel, int64_t channels, int64_t width, float* to,
                  int64_t point_step);
  void (*input)(const float* image, const Plane& tile, float* to, int64_t point_step);
  void (*output)(const float* from, int64_t point_step, const Plane& tile,
                 const PixelOutput& output);
};

/// For tiles of 4x4 or 2x2 outputs.
const WinogradKernels& winograd_kernels(int size);

/// Loops that find a core's limits. Each returns a value that depends on all of its work.
struct PeakKernels {
  int64_t flops_per_turn;
  float (*multiply_add)(int64_t turns);
  float (*read)(const float* x, int64_t count);  ///< `count` is a multiple of 128.
};
const PeakKernels& peak_kernels();

}  // namespace opscope
