// Sliding a window along a line of channels-last pixels.
#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/windows.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/pixels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {
namespace {

template <class Lanes>
HWY_INLINE V read(Lanes lanes, const float* pixel, ByteCode /*code*/) {
  return lanes.get(pixel);
}

template <class Lanes>
HWY_INLINE V read(Lanes lanes, const std::uint8_t* pixel, ByteCode code) {
  return load_levels(pixel + lanes.first, lanes.count, code.flip, code.zero);
}

template <class In, class Lanes>
HWY_INLINE void write(const PixelWriter& writer, float* y, Lanes lanes, V value, int64_t at) {
  if constexpr (std::is_same_v<In, float>) {
    writer.put(lanes, value, at);
  } else {
    lanes.put(hn::BitCast(D(), hn::NearestInt(value)), y + at);
  }
}

/// kPixels outputs from `first` on, for any window.
template <class In, WindowRow::Mode kMode, int kPixels>
HWY_NOINLINE void slide_any(const WindowRow& given, const PixelOutput& output, int64_t first) {
  const WindowRow w = given;  // A copy, which the stores below cannot be taken to change.
  const PixelWriter writer(output);
  const int64_t channels = output.channels;
  const ByteCode code = w.code ? *w.code : ByteCode();
  float* y = output.y;
  for_channels(channels, [&](auto lanes) OPSCOPE_INLINE {
    V values[kPixels];
    OPSCOPE_UNROLL for (V& value : values) value =
        kMode == WindowRow::kMax ? splat(-INFINITY) : writer.bias(lanes);
    for (int64_t i = 0; i < w.rows; ++i) {
      for (int64_t j = 0; j < w.columns; ++j) {
        const In* x =
            static_cast<const In*>(w.x) + first * w.pixel_step + i * w.row_step + j * w.column_step;
        const V weight =
            kMode == WindowRow::kWeigh
                ? load(w.weights + i * w.weight_row_step + j * w.weight_column_step + lanes.first)
                : splat(w.factor);
        OPSCOPE_UNROLL for (int p = 0; p < kPixels; ++p) {
          const V next = read(lanes, x + p * w.pixel_step, code);
          values[p] = kMode == WindowRow::kMax ? larger(values[p], next)
                                               : hn::MulAdd(next, weight, values[p]);
        }
      }
    }
    OPSCOPE_UNROLL for (int p = 0; p < kPixels; ++p)
        write<In>(writer, y, lanes, values[p], (first + p) * channels);
  });
}

/// The same for weights of kColumns across, which are kStride taps apart from one output to the
/// next. Each input is loaded once for all the outputs that it is under.
template <class In, int kPixels, int kColumns, int kStride>
HWY_NOINLINE void slide_sharing(const WindowRow& given, const PixelOutput& output, int64_t first) {
  const WindowRow w = given;
  const PixelWriter writer(output);
  const int64_t channels = output.channels;
  const ByteCode code = w.code ? *w.code : ByteCode();
  float* y = output.y;
  for_channels(channels, [&](auto lanes) OPSCOPE_INLINE {
    V values[kPixels];
    OPSCOPE_UNROLL for (V& value : values) value = writer.bias(lanes);
    const In* line = static_cast<const In*>(w.x) + first * w.pixel_step;
    const float* row = w.weights + lanes.first;
    for (int64_t i = 0; i < w.rows; ++i, line += w.row_step, row += w.weight_row_step) {
      V weights[kColumns];
      OPSCOPE_UNROLL for (int j = 0; j < kColumns; ++j) weights[j] =
          load(row + j * w.weight_column_step);
      const In* x = line;
      OPSCOPE_UNROLL for (int at = 0; at < (kPixels - 1) * kStride + kColumns;
                          ++at, x += w.column_step) {
        const V next = read(lanes, x, code);
        OPSCOPE_UNROLL for (int p = 0; p < kPixels; ++p) {
          const int j = at - p * kStride;
          if (j >= 0 && j < kColumns) values[p] = hn::MulAdd(next, weights[j], values[p]);
        }
      }
    }
    OPSCOPE_UNROLL for (int p = 0; p < kPixels; ++p)
        write<In>(writer, y, lanes, values[p], (first + p) * channels);
  });
}

using SlidePixels = void (*)(const WindowRow&, const PixelOutput&, int64_t first);

/// Functions for `most` pixels, for half as many, and for one.
struct Slides {
  int64_t most;
  SlidePixels functions[3];
};

template <class In, WindowRow::Mode kMode>
constexpr Slides kAny{4,
                      {slide_any<In, kMode, 4>, slide_any<In, kMode, 2>, slide_any<In, kMode, 1>}};

template <class In, int kColumns, int kStride>
constexpr Slides kSharing{
    6,
    {slide_sharing<In, 6, kColumns, kStride>, slide_sharing<In, 3, kColumns, kStride>,
     slide_sharing<In, 1, kColumns, 1>}};

template <class In>
const Slides& slides_for(const WindowRow& row) {
  if (row.mode == WindowRow::kMax) return kAny<float, WindowRow::kMax>;
  if (row.mode == WindowRow::kSum) return kAny<In, WindowRow::kSum>;
  const bool adjacent = row.pixel_step == row.column_step;
  if (row.columns == 3 && adjacent) return kSharing<In, 3, 1>;
  if (row.columns == 3 && row.pixel_step == 2 * row.column_step) return kSharing<In, 3, 2>;
  if (row.columns == 5 && adjacent) return kSharing<In, 5, 1>;
  if constexpr (std::is_same_v<In, float>) {
    if (row.columns == 7 && adjacent) return kSharing<In, 7, 1>;
  }
  return kAny<In, WindowRow::kWeigh>;
}

void slide(const WindowRow& row, const PixelOutput& output) {
  const Slides& slides = row.code ? slides_for<std::uint8_t>(row) : slides_for<float>(row);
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
#include "kernels/cpu/simd/dispatch.h"

namespace opscope {

HWY_EXPORT(slider);

SlideWindow window_slider() { return OPSCOPE_DISPATCH(slider)(); }

}  // namespace opscope
#endif
