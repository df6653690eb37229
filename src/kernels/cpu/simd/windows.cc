// Sliding a window along a line of channels-last pixels.
#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/windows.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/pixels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {
namespace {

/// kPixels outputs from `first` on, for any window.
template <WindowRow::Mode kMode, int kPixels>
HWY_NOINLINE void slide_any(const WindowRow& given, const PixelOutput& output, int64_t first) {
  const WindowRow w = given;  // A copy, which the stores below cannot be taken to change.
  const PixelWriter writer(output);
  const int64_t channels = output.channels;
  for_channels(channels, [&](auto lanes) OPSCOPE_INLINE {
    V values[kPixels];
    OPSCOPE_UNROLL for (V& value : values) value =
        kMode == WindowRow::kMax ? splat(-INFINITY) : writer.bias(lanes);
    for (int64_t i = 0; i < w.rows; ++i) {
      for (int64_t j = 0; j < w.columns; ++j) {
        const float* x = w.x + first * w.pixel_step + i * w.row_step + j * w.column_step;
        const V weight =
            kMode == WindowRow::kWeigh
                ? load(w.weights + i * w.weight_row_step + j * w.weight_column_step + lanes.first)
                : splat(w.factor);
        OPSCOPE_UNROLL for (int p = 0; p < kPixels; ++p) {
          const V next = lanes.get(x + p * w.pixel_step);
          values[p] = kMode == WindowRow::kMax ? larger(values[p], next)
                                               : hn::MulAdd(next, weight, values[p]);
        }
      }
    }
    OPSCOPE_UNROLL for (int p = 0; p < kPixels; ++p)
        writer.put(lanes, values[p], (first + p) * channels);
  });
}

/// The same for weights of kColumns across, which are kStride taps apart from one output to the
/// next. Each input is loaded once for all the outputs that it is under.
template <int kPixels, int kColumns, int kStride>
HWY_NOINLINE void slide_sharing(const WindowRow& given, const PixelOutput& output, int64_t first) {
  const WindowRow w = given;
  const PixelWriter writer(output);
  const int64_t channels = output.channels;
  for_channels(channels, [&](auto lanes) OPSCOPE_INLINE {
    V values[kPixels];
    OPSCOPE_UNROLL for (V& value : values) value = writer.bias(lanes);
    const float* line = w.x + first * w.pixel_step;
    const float* row = w.weights + lanes.first;
    for (int64_t i = 0; i < w.rows; ++i, line += w.row_step, row += w.weight_row_step) {
      V weights[kColumns];
      OPSCOPE_UNROLL for (int j = 0; j < kColumns; ++j) weights[j] =
          load(row + j * w.weight_column_step);
      const float* x = line;
      OPSCOPE_UNROLL for (int at = 0; at < (kPixels - 1) * kStride + kColumns;
                          ++at, x += w.column_step) {
        const V next = lanes.get(x);
        OPSCOPE_UNROLL for (int p = 0; p < kPixels; ++p) {
          const int j = at - p * kStride;
          if (j >= 0 && j < kColumns) values[p] = hn::MulAdd(next, weights[j], values[p]);
        }
      }
    }
    OPSCOPE_UNROLL for (int p = 0; p < kPixels; ++p)
        writer.put(lanes, values[p], (first + p) * channels);
  });
}

using SlidePixels = void (*)(const WindowRow&, const PixelOutput&, int64_t first);

/// Functions for `most` pixels, for half as many, and for one.
struct Slides {
  int64_t most;
  SlidePixels functions[3];
};

template <WindowRow::Mode kMode>
constexpr Slides kAny{4, {slide_any<kMode, 4>, slide_any<kMode, 2>, slide_any<kMode, 1>}};

template <int kColumns, int kStride>
constexpr Slides kSharing{6,
                          {slide_sharing<6, kColumns, kStride>, slide_sharing<3, kColumns, kStride>,
                           slide_sharing<1, kColumns, kStride>}};

const Slides& slides_for(const WindowRow& row) {
  if (row.mode == WindowRow::kMax) return kAny<WindowRow::kMax>;
  if (row.mode == WindowRow::kSum) return kAny<WindowRow::kSum>;
  if (row.columns == 3 && row.pixel_step == row.column_step) return kSharing<3, 1>;
  if (row.columns == 3 && row.pixel_step == 2 * row.column_step) return kSharing<3, 2>;
  return kAny<WindowRow::kWeigh>;
}

void slide(const WindowRow& row, const PixelOutput& output) {
  const Slides& slides = slides_for(row);
  int64_t pixel = 0;
  for (int i = 0; i < 3; ++i) {
    const int64_t count = i == 2 ? 1 : slides.most >> i;
    for (; pixel + count <= row.pixels; pixel += count) slides.functions[i](row, output, pixel);
  }
  PixelWriter(output).activate(0, row.pixels * output.channels);
}

}  // namespace

SlideWindow slider() { return slide; }

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opscope {

HWY_EXPORT(slider);

SlideWindow window_slider() { return HWY_DYNAMIC_DISPATCH(slider)(); }

}  // namespace opscope
#endif
