// A thread to an output element: depthwise convolution, and whatever the libraries decline.
#pragma once

#include "kernels/cuda/bodies/common.h"

namespace opscope::cuda {

/// A window over three spatial axes of a channels-last tensor. Unused leading axes have size 1.
struct Window3 {
  int batch = 1;
  int channels = 1;
  int input[3] = {1, 1, 1};
  int output[3] = {1, 1, 1};
  int kernel[3] = {1, 1, 1};
  int strides[3] = {1, 1, 1};
  int dilations[3] = {1, 1, 1};
  int pads_begin[3] = {};
  int pads_end[3] = {};

  /// Calls `visit(tap, offset)` for each tap at an output pixel that lies within the input, with
  /// the offset of its first channel. Returns how many lie within the input or its padding.
  template <class Visit>
  OPSCOPE_BODY int for_each_tap(int pixel, const Visit& visit) const {
    int first[3];
    for (int axis = 2; axis >= 0; pixel /= output[axis--]) {
      first[axis] = pixel % output[axis] * strides[axis] - pads_begin[axis];
    }
    int tap = 0;
    int padded = 0;
    for (int i = 0; i < kernel[0]; ++i) {
      for (int j = 0; j < kernel[1]; ++j) {
        for (int k = 0; k < kernel[2]; ++k, ++tap) {
          const int at[3] = {first[0] + i * dilations[0], first[1] + j * dilations[1],
                             first[2] + k * dilations[2]};
          bool inside = true;
          bool counted = true;
          int64_t offset = pixel;  // By now, the image's number.
          for (int axis = 0; axis < 3; ++axis) {
            inside &= at[axis] >= 0 && at[axis] < input[axis];
            counted &= at[axis] < input[axis] + pads_end[axis];
            offset = offset * input[axis] + at[axis];
          }
          if (inside) visit(tap, offset * channels);
          padded += counted ? 1 : 0;
        }
      }
    }
    return padded;
  }
};

struct DirectConv {
  static constexpr const char* kName = "direct_conv";
  int64_t count = 0;
  Window3 window;
  int filters = 1;
  int groups = 1;
  const float* x = nullptr;
  const float* weights = nullptr;  ///< [tap, channel in its group, filter].
  const float* scale = nullptr;
  Epilogue epilogue;
  float* y = nullptr;

  OPSCOPE_BODY void operator()(int64_t i) const {
    const int depth = window.channels / groups;
    const int filter = static_cast<int>(i) % filters;
    const float* group = x + filter / (filters / groups) * depth;
    float sum = 0;
    window.for_each_tap(static_cast<int>(i) / filters, [&](int tap, int64_t offset) {
      const float* w = weights + int64_t{tap} * depth * filters + filter;
      for (int c = 0; c < depth; ++c) sum = fmaf(group[offset + c], w[c * filters], sum);
    });
    y[i] = epilogue(scale ? sum * scale[filter] : sum, i);
  }
};

/// Lays out each output pixel's window as a row, [tap, channel], so that a matrix product can do a
/// convolution. In two dimensions.
struct Unfold {
  static constexpr const char* kName = "unfold";
  int64_t count = 0;
  Window3 window;
  const float* x = nullptr;
  float* y = nullptr;

  OPSCOPE_BODY void operator()(int64_t i) const {
    const Window3& w = window;
    auto next = [rest = static_cast<unsigned>(i)](int size) mutable {
      const unsigned digit = rest % size;
      rest /= size;
      return static_cast<int>(digit);
    };
    const int channel = next(w.channels);
    int column = next(w.kernel[2]) * w.dilations[2] - w.pads_begin[2];
    int row = next(w.kernel[1]) * w.dilations[1] - w.pads_begin[1];
    column += next(w.output[2]) * w.strides[2];
    row += next(w.output[1]) * w.strides[1];
    const int image = next(w.batch);
    const bool inside = row >= 0 && row < w.input[1] && column >= 0 && column < w.input[2];
    y[i] =
        inside ? x[((image * w.input[1] + row) * w.input[2] + column) * w.channels + channel] : 0;
  }
};

struct Pool {
  static constexpr const char* kName = "pool";
  enum Mode { kMax, kAverage, kAverageWithPadding };

  int64_t count = 0;
  Window3 window;
  Mode mode = kMax;
  const float* x = nullptr;
  float* y = nullptr;

  OPSCOPE_BODY void operator()(int64_t i) const {
    const float* channel = x + static_cast<int>(i) % window.channels;
    float value = mode == kMax ? -INFINITY : 0;
    int inside = 0;
    const int padded =
        window.for_each_tap(static_cast<int>(i) / window.channels, [&](int, int64_t offset) {
          value = apply(mode == kMax ? Binary::kMax : Binary::kAdd, value, channel[offset]);
          ++inside;
        });
    y[i] = mode == kMax ? value : value / static_cast<float>(mode == kAverage ? inside : padded);
  }
};

/// The walk gives the start of an element's row of a, of its column of b, and its place in c.
struct DirectMatMul {
  static constexpr const char* kName = "direct_matmul";
  int64_t count = 0;
  Walk<3> walk;
  int64_t depth = 0;
  int64_t a_step = 0;
  int64_t b_step = 0;
  float alpha = 1;
  float beta = 1;
  const float* a = nullptr;
  const float* b = nullptr;
  const float* c = nullptr;
  Epilogue epilogue;
  float* y = nullptr;

  OPSCOPE_BODY void operator()(int64_t i) const {
    const auto offsets = walk(i);
    float sum = 0;
    for (int64_t k = 0; k < depth; ++k) {
      sum = fmaf(a[offsets.at[0] + k * a_step], b[offsets.at[1] + k * b_step], sum);
    }
    y[i] = epilogue(alpha * sum + (c ? beta * c[offsets.at[2]] : 0), i);
  }
};

}  // namespace opscope::cuda
