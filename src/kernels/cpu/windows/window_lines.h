#pragma once

#include <vector>

#include "kernels/cpu/windows/conv.h"

namespace opscope {

/// Gives a window's output lines as rows of pixels. For a mean, which divides by the number of
/// taps, they are cut where that changes.
class WindowLines {
 public:
  WindowLines(const PlaneWindow& w, WindowRow::Mode mode)
      : w_(w),
        mode_(mode),
        down_(stretches(w.y)),
        across_(mode == WindowRow::kSum
                    ? stretches(w.x)
                    : std::vector<Stretch>{{{0, w.x.output}, {0, w.x.kernel}}}) {}

  /// Calls `visit(row, first output pixel, taps within the input or its padding)`. `x` starts at
  /// the input line `x_first`, and each tap's weights, if any, lie `weight_step` apart.
  template <class In, class Visit>
  void for_rows(Range lines, const In* x, int64_t x_first, const float* weights,
                int64_t weight_step, const Visit& visit) const {
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const Stretch* down = down_.data();
      while (down->outputs.end <= line % w_.y.output) ++down;
      const int64_t y = line / w_.y.output * w_.y.input + w_.y.origin(line % w_.y.output) +
                        down->taps.begin * w_.y.dilation - x_first;
      for (const Stretch& across : across_) {
        const int64_t column =
            w_.x.origin(across.outputs.begin) + across.taps.begin * w_.x.dilation;
        const bool any = down->taps.size() * across.taps.size() > 0;
        const int64_t tap = down->taps.begin * w_.x.kernel + across.taps.begin;
        WindowRow row{.mode = mode_,
                      .x = x + (any ? y * w_.x.input * w_.channels : 0),
                      .length = w_.x.input * w_.channels,
                      .origin = column * w_.channels,
                      .pixels = across.outputs.size(),
                      .pixel_step = w_.x.stride * w_.channels,
                      .rows = down->taps.size(),
                      .columns = across.taps.size(),
                      .row_step = w_.y.dilation * w_.x.input * w_.channels,
                      .column_step = w_.x.dilation * w_.channels,
                      .weights = weights ? weights + tap * weight_step : nullptr,
                      .weight_row_step = w_.x.kernel * weight_step,
                      .weight_column_step = weight_step};
        visit(row, line * w_.x.output + across.outputs.begin, down->padded * across.padded);
      }
    }
  }

 private:
  /// Neighbouring outputs along an axis.
  struct Stretch {
    Range outputs;
    Range taps;
    int64_t padded = 0;
  };

  static std::vector<Stretch> stretches(const PlaneWindow::Axis& axis);

  PlaneWindow w_;
  WindowRow::Mode mode_;
  std::vector<Stretch> down_;
  std::vector<Stretch> across_;
};

}  // namespace opscope
