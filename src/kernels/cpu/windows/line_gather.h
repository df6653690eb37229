#pragma once

#include <vector>

#include "kernels/cpu/windows/conv.h"

namespace opscope {

/// A convolution's left-hand matrix without its copies of each element: the input lines under a
/// stretch of one output line, padded, and where each depth lies from a pixel's first.
class LineGather {
 public:
  LineGather(const PlaneWindow& w, bool planar);

  /// Whether it is worth the smaller blocks of rows. With many filters, the copies cost little.
  bool suits() const;

  int64_t pixels() const { return pixels_; }  ///< The most in a stretch.
  int64_t line_floats() const { return line_floats_; }
  int64_t buffer_floats() const { return planes_ * w_.y.kernel * line_floats_; }
  std::vector<std::int32_t> offsets() const;
  int64_t pixel_stride() const { return w_.x.stride * pixel_step_; }

  /// `line` is counted through the whole batch.
  void fill(const float* input, int64_t line, Range columns, float* buffer) const;

 private:
  int64_t span(int64_t pixels) const {
    return (pixels - 1) * w_.x.stride + (w_.x.kernel - 1) * w_.x.dilation + 1;
  }

  PlaneWindow w_;
  int64_t planes_;
  int64_t pixel_step_;
  int64_t pixels_;
  int64_t line_floats_;
};

}  // namespace opscope
