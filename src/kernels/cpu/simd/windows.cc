// Sliding a window along a line of channels-last pixels.
#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/windows.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/pixels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {
namespace {

/// kPixels outputs from `first` on. A kSize of 0 stands for any number of taps.
template <WindowRow::Mode kMode, int kPixels, int kSize>
HWY_NOINLINE void slide_pixels(const WindowRow& given, const PixelOutput& output, int64_t first) {
  const WindowRow w = given;  // A copy, which the stores below cannot be taken to change.
  const PixelWriter writer(output);
  const int64_t channels = output.channels;
  for_channels(channels, [&](auto lanes) OPSCOPE_INLINE {
    V values[kPixels];
    OPSCOPE_UNROLL for (V& value : values) value =
        kMode == WindowRow::kMax ? splat(-INFINITY) : writer.bias(lanes);
    for (int64_t i = 0; i < (kSize > 0 ? kSize : w.rows); ++i) {
      const auto tap = [&](int64_t j) OPSCOPE_INLINE {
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
      };
      if constexpr (kSize > 0) {
        OPSCOPE_UNROLL for (int j = 0; j < kSize; ++j) tap(j);
      } else {
        for (int64_t j = 0; j < w.columns; ++j) tap(j);
      }
    }
    OPSCOPE_UNROLL for (int p = 0; p < kPixels; ++p)
        writer.put(lanes, values[p], (first + p) * channels);
  });
}

template <WindowRow::Mode kMode, int kSize>
void slide_as(const WindowRow& row, const PixelOutput& output) {
  int64_t pixel = 0;
  for (; pixel + 4 <= row.pixels; pixel += 4) slide_pixels<kMode, 4, kSize>(row, output, pixel);
  for (; pixel < row.pixels; ++pixel) slide_pixels<kMode, 1, kSize>(row, output, pixel);
  PixelWriter(output).activate(0, row.pixels * output.channels);
}

void slide(const WindowRow& row, const PixelOutput& output) {
  if (row.mode == WindowRow::kMax) return slide_as<WindowRow::kMax, 0>(row, output);
  if (row.mode == WindowRow::kSum) return slide_as<WindowRow::kSum, 0>(row, output);
  if (row.rows == 3 && row.columns == 3) return slide_as<WindowRow::kWeigh, 3>(row, output);
  slide_as<WindowRow::kWeigh, 0>(row, output);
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
