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
HWY_INLINE V read(Lanes lanes, const float* pixel, const LevelCode& /*code*/) {
  return lanes.get(pixel);
}

template <class Lanes>
HWY_INLINE V read(Lanes lanes, const std::uint8_t* pixel, const LevelCode& code) {
  return load_levels(pixel + lanes.first, lanes.count, code);
}

template <class In, class Lanes>
HWY_INLINE void write(const PixelWriter& writer, float* y, Lanes lanes, V value, int64_t at) {
  if constexpr (std::is_same_v<In, float>) {
    writer.put(lanes, value, at);
  } else {
#if HWY_TARGET == HWY_AVX2  // Highway's conversion also deals with overflow, which cannot occur.
    lanes.put(V{_mm256_castsi256_ps(_mm256_cvtps_epi32(value.raw))}, y + at);
#else
    lanes.put(hn::BitCast(D(), hn::NearestInt(value)), y + at);
#endif
  }
}

/// Enough sums to hide the latency of two multiply-adds in each cycle. Pools wait for memory
/// instead, which serves fewer streams better.
constexpr int kWeighedPixels = 8;
constexpr int kPooledPixels = 4;

/// The first `filters` channels of up to kPixels outputs from `first` on. `add_line(lanes, line,
/// weights, values)` takes in one of the window's lines.
template <class In, int kPixels, class AddLine>
HWY_INLINE void slide_pixels(const WindowRow& w, const PixelOutput& output, int64_t first,
                             int64_t filters, const AddLine& add_line) {
  const PixelWriter writer(output);
  const int64_t channels = output.channels;
  const int64_t count = w.pixels - first;
  float* y = output.y;
  for_channels(filters, [&](auto lanes) OPSCOPE_INLINE {
    V values[kPixels];
    const V start = w.mode == WindowRow::kMax ? splat(-INFINITY) : writer.bias(lanes);
    OPSCOPE_UNROLL for (V& value : values) value = start;
    for (int64_t i = 0; i < w.rows; ++i)
      add_line(lanes, static_cast<const In*>(w.x) + i * w.row_step,
               i * w.weight_row_step + lanes.first, values);
    OPSCOPE_UNROLL for (int p = 0; p < kPixels; ++p) {
      if (p < count) write<In>(writer, y, lanes, values[p], (first + p) * channels);
    }
  });
}

HWY_INLINE bool is_inside(const WindowRow& w, int64_t at) {
  return static_cast<std::uint64_t>(at) < static_cast<std::uint64_t>(w.length);
}

/// Only at an edge may pixels or taps be missing.
template <class In, WindowRow::Mode kMode, bool kEdge>
void slide_any(const WindowRow& given, const PixelOutput& output, int64_t first) {
  constexpr int kPixels = kMode == WindowRow::kWeigh ? kWeighedPixels : kPooledPixels;
  const WindowRow w = given;  // A copy, which the stores below cannot be taken to change.
  const LevelCode code(w.code ? *w.code : ByteCode());
  slide_pixels<In, kPixels>(
      w, output, first, output.channels,
      [&](auto lanes, const In* line, int64_t weights, V* values) OPSCOPE_INLINE {
        for (int64_t j = 0; j < w.columns; ++j) {
          const V weight = kMode == WindowRow::kWeigh
                               ? load(w.weights + weights + j * w.weight_column_step)
                               : splat(w.factor);
          int64_t at = w.origin + first * w.pixel_step + j * w.column_step;
          OPSCOPE_UNROLL for (int p = 0; p < kPixels; ++p, at += w.pixel_step) {
            if (kEdge && (first + p >= w.pixels || !is_inside(w, at))) continue;
            const V next = read(lanes, line + at, code);
            values[p] = kMode == WindowRow::kMax ? larger(values[p], next)
                                                 : hn::MulAdd(next, weight, values[p]);
          }
        }
      });
}

/// The same for weights of kColumns across, which are kStride taps apart from one output to the
/// next. Each input is loaded once for all the outputs that it is under.
template <class In, int kColumns, int kStride, bool kEdge>
void slide_sharing(const WindowRow& given, const PixelOutput& output, int64_t first) {
  constexpr int kPixels = kWeighedPixels;
  const WindowRow w = given;
  const LevelCode code(w.code ? *w.code : ByteCode());
  slide_pixels<In, kPixels>(w, output, first, output.channels,
                            [&](auto lanes, const In* line, int64_t row, V* values) OPSCOPE_INLINE {
                              V weights[kColumns];
                              OPSCOPE_UNROLL for (int j = 0; j < kColumns; ++j) weights[j] =
                                  load(w.weights + row + j * w.weight_column_step);
                              int64_t at = w.origin + first * w.pixel_step;
                              OPSCOPE_UNROLL for (int tap = 0;
                                                  tap < (kPixels - 1) * kStride + kColumns;
                                                  ++tap, at += w.column_step) {
                                if (kEdge && HWY_UNLIKELY(!is_inside(w, at))) continue;
                                const V next = read(lanes, line + at, code);
                                OPSCOPE_UNROLL for (int p = 0; p < kPixels; ++p) {
                                  const int j = tap - p * kStride;
                                  if (j >= 0 && j < kColumns)
                                    values[p] = hn::MulAdd(next, weights[j], values[p]);
                                }
                              }
                            });
}

/// A vector holds filters of one group, and meets each of that group's channels in turn.
void slide_groups(const WindowRow& given, const PixelOutput& whole, int64_t first) {
  constexpr int kPixels = kWeighedPixels;
  static constexpr float kPadding[kMostGroupChannels] = {};
  const WindowRow w = given;
  for (int64_t filter = 0, channel = 0; filter < whole.channels;
       filter += w.group_filters, channel += w.group_channels) {
    const PixelOutput output{whole.y + filter, whole.channels,
                             whole.bias ? whole.bias + filter : nullptr,
                             whole.residual ? whole.residual + filter : nullptr, whole.activation};
    slide_pixels<float, kPixels>(
        w, output, first, w.group_filters,
        [&](auto, const float* line, int64_t row, V* values) OPSCOPE_INLINE {
          for (int64_t j = 0; j < w.columns; ++j) {
            const float* pixels[kPixels];
            int64_t at = w.origin + first * w.pixel_step + j * w.column_step + channel;
            OPSCOPE_UNROLL for (int p = 0; p < kPixels; ++p, at += w.pixel_step) pixels[p] =
                is_inside(w, at) ? line + at : kPadding;
            const float* weights =
                w.weights + row + j * w.weight_column_step + channel * w.group_filters;
            for (int64_t c = 0; c < w.group_channels; ++c, weights += w.group_filters) {
              OPSCOPE_UNROLL for (int p = 0; p < kPixels; ++p) values[p] =
                  hn::MulAdd(splat(pixels[p][c]), load(weights), values[p]);
            }
          }
        });
  }
}

template <class In, bool kEdge>
auto* slide_for(const WindowRow& row) {
  if (row.group_filters > 0) return slide_groups;
  if (row.mode == WindowRow::kMax) return slide_any<float, WindowRow::kMax, kEdge>;
  if (row.mode == WindowRow::kSum) return slide_any<In, WindowRow::kSum, kEdge>;
  const bool adjacent = row.pixel_step == row.column_step;
  const bool alternate = row.pixel_step == 2 * row.column_step;
  if (row.columns == 3 && adjacent) return slide_sharing<In, 3, 1, kEdge>;
  if (row.columns == 3 && alternate) return slide_sharing<In, 3, 2, kEdge>;
  if (row.columns == 5 && adjacent) return slide_sharing<In, 5, 1, kEdge>;
  if (row.columns == 5 && alternate) return slide_sharing<In, 5, 2, kEdge>;
  if constexpr (std::is_same_v<In, float>) {
    if (row.columns == 7 && adjacent) return slide_sharing<In, 7, 1, kEdge>;
  }
  return slide_any<In, WindowRow::kWeigh, kEdge>;
}

void slide(const WindowRow& row, const PixelOutput& output) {
  const auto inner = row.code ? slide_for<std::uint8_t, false>(row) : slide_for<float, false>(row);
  const auto edge = row.code ? slide_for<std::uint8_t, true>(row) : slide_for<float, true>(row);
  const int64_t step = row.mode == WindowRow::kWeigh ? kWeighedPixels : kPooledPixels;
  const int64_t span = (step - 1) * row.pixel_step + (row.columns - 1) * row.column_step;
  for (int64_t first = 0; first < row.pixels; first += step) {
    const int64_t at = row.origin + first * row.pixel_step;
    const bool is_whole = first + step <= row.pixels && at >= 0 && at + span < row.length;
    (is_whole ? inner : edge)(row, output, first);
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
