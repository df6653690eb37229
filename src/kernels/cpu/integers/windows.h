// What the kernels for windows over 8-bit tensors share.
#pragma once

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/integers/product.h"
#include "kernels/cpu/windows/conv.h"
#include "kernels/weight_cache.h"

namespace opscope {

/// Calls `visit(origin, y, x)` for each of these output pixels, with its window's first tap: its
/// offset in the input, and its position, which may lie in the padding.
template <class Visit>
void for_each_pixel(const PlaneWindow& w, Range pixels, const Visit& visit) {
  int64_t column = pixels.begin % w.x.output;
  for (int64_t line = pixels.begin / w.x.output, pixel = pixels.begin; pixel < pixels.end;
       ++line, column = 0) {
    const int64_t y = w.y.origin(line % w.y.output);
    const int64_t start = (line / w.y.output * w.y.input + y) * w.x.input;
    for (; column < w.x.output && pixel < pixels.end; ++column, ++pixel)
      visit((start + w.x.origin(column)) * w.channels, y, w.x.origin(column));
  }
}

/// Calls `visit(taps)` for each of these pixels, with each tap's channels; `padding` outside.
template <class Visit>
void for_each_window(const PlaneWindow& w, const std::uint8_t* input, Range pixels,
                     const std::uint8_t* padding, const Visit& visit) {
  std::array<const std::uint8_t*, kMostIntegerTaps> taps{};
  for_each_pixel(w, pixels, [&](int64_t origin, int64_t y, int64_t x) {
    const std::uint8_t** next = taps.data();
    for (int64_t i = 0, dy = 0; i < w.y.kernel; ++i, dy += w.y.dilation) {
      for (int64_t j = 0, dx = 0; j < w.x.kernel; ++j, dx += w.x.dilation)
        *next++ = w.y.holds(y + dy) && w.x.holds(x + dx)
                      ? input + (origin + (dy * w.x.input + dx) * w.channels)
                      : padding;
    }
    visit(taps.data());
  });
}

/// A channels-last copy, made on all threads.
Memory filters_by_tap(const Strided& filters);

struct IntegerFilters {
  Constant values;
  Constant zeros;

  IntegerFilters(const KernelRequest& request, const IntegerProduct& roles)
      : values(request.inputs[roles.w].constant),
        zeros(roles.w_zero == kNone ? nullptr : request.inputs[roles.w_zero].constant) {}

  /// Calls `make(matrix)` once, with a column for each filter and the depth by tap, then channel.
  template <class Make>
  auto packed(std::string_view format, const Make& make) const {
    return cached_weights(strf("{}, {}", format, PackedBytes::format()), {values, zeros}, [&] {
      const Memory by_tap = filters_by_tap(*values);
      const Tensor dense = zeros ? zeros->dense() : Tensor();
      const int64_t depth = element_count(values->shape) / values->shape[0];
      return make(ByteMatrix{reinterpret_cast<const std::uint8_t*>(by_tap.get()), depth,
                             values->shape[0], 1, depth, values->dtype == DType::kInt8,
                             static_cast<const std::uint8_t*>(dense.raw_data()),
                             zeros && dense.size() > 1 ? 1 : 0});
    });
  }
};

inline int workers_for(const KernelRequest& request, const PlaneWindow& w) {
  return static_cast<int>(std::clamp<int64_t>(
      w.pixels() * w.channels * w.taps() / (2 * kElementsPerThread), 1, request.threads));
}

/// The input positions that an axis's windows span, from the start of its padding.
inline int64_t padded_size(const PlaneWindow::Axis& axis) {
  return (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
}

// Each completes a kernel for a convolution, or gives the reason to decline.
std::optional<std::string> plan_integer_dense(const KernelRequest& request, const PlaneWindow& w,
                                              const IntegerProduct& roles, Kernel& kernel);
std::optional<std::string> plan_quad_depthwise(const KernelRequest& request, const PlaneWindow& w,
                                               const IntegerProduct& roles, Kernel& kernel);
std::optional<std::string> plan_integer_winograd(const KernelRequest& request, const PlaneWindow& w,
                                                 const IntegerProduct& roles, Kernel& kernel);

}  // namespace opscope
