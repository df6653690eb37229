// Convolution, pooling and resizing, channels-last, with a thread to an output or a pack of them.
#pragma once

#include "kernels/cuda/bodies/functions.h"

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

  /// Calls `visit(tap, input pixel)` for each tap at an output pixel that lies within the input.
  /// Returns how many lie within the input or its padding.
  template <class Visit>
  OPSCOPE_BODY int for_each_tap(int64_t pixel, const Visit& visit) const {
    Digits digits{pixel};
    const int left = digits.next(output[2]) * strides[2] - pads_begin[2];
    const int top = digits.next(output[1]) * strides[1] - pads_begin[1];
    const int front = digits.next(output[0]) * strides[0] - pads_begin[0];
    const auto inside = [&](int axis, int at) { return at >= 0 && at < input[axis]; };
    const auto counted = [&](int axis, int at) { return at < input[axis] + pads_end[axis]; };
    int tap = 0;
    int padded = 0;
    for (int i = 0, z = front; i < kernel[0]; ++i, z += dilations[0]) {
      for (int j = 0, y = top; j < kernel[1]; ++j, y += dilations[1]) {
        const int64_t row = ((digits.rest * input[0] + z) * input[1] + y) * input[2];
        for (int k = 0, x = left; k < kernel[2]; ++k, ++tap, x += dilations[2]) {
          if (inside(0, z) && inside(1, y) && inside(2, x)) visit(tap, row + x);
          padded += counted(0, z) && counted(1, y) && counted(2, x) ? 1 : 0;
        }
      }
    }
    return padded;
  }

  /// The reverse: calls `visit(tap, output pixel)` for each tap that lands on an input pixel.
  template <class Visit>
  OPSCOPE_BODY void for_each_reader(int64_t pixel, const Visit& visit) const {
    Digits digits{pixel};
    const int column = digits.next(input[2]);
    const int row = digits.next(input[1]);
    const int layer = digits.next(input[0]);
    const auto reader = [&](int axis, int at, int tap) {  // Negative if there is none.
      const int start = at + pads_begin[axis] - tap * dilations[axis];
      return start % strides[axis] == 0 && start / strides[axis] < output[axis]
                 ? start / strides[axis]
                 : -1;
    };
    for (int i = 0; i < kernel[0]; ++i) {
      const int z = reader(0, layer, i);
      for (int j = 0; z >= 0 && j < kernel[1]; ++j) {
        const int y = reader(1, row, j);
        for (int k = 0; y >= 0 && k < kernel[2]; ++k) {
          if (const int x = reader(2, column, k); x >= 0) {
            visit((i * kernel[1] + j) * kernel[2] + k,
                  ((digits.rest * output[0] + z) * output[1] + y) * output[2] + x);
          }
        }
      }
    }
  }
};

/// Whatever the libraries decline. If it is transposed, the window is that of what it undoes.
struct DirectConv {
  static constexpr const char* kName = "direct_conv";
  int64_t count = 0;
  Window3 window{};
  int filters = 1;
  int groups = 1;
  bool transposed = false;
  Floats x{};
  Floats
      weights{};  ///< [tap, channel in its group, filter], or [tap, channel, filter in its group].
  Floats scale{};
  Epilogue epilogue{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i};
    const int filter = digits.next(filters);
    const int depth = window.channels / groups;
    const int each = filters / groups;
    const int first = filter / each * depth;
    const int step = transposed ? each : filters;
    const int64_t start = transposed ? int64_t{first} * each + filter % each : filter;
    float sum = 0;
    const auto add = [&](int tap, int64_t pixel) {
      const int64_t w = start + int64_t{tap} * depth * filters;
      for (int64_t c = 0; c < depth; ++c)
        sum = fmaf(x[pixel * window.channels + first + c], weights[w + c * step], sum);
    };
    transposed ? window.for_each_reader(digits.rest, add)
               : static_cast<void>(window.for_each_tap(digits.rest, add));
    epilogue(Pack<1>{scale ? sum * scale[filter] : sum}, i, filter);
  }
};

/// In two dimensions, with a thread to kLanes channels.
struct Depthwise {
  static constexpr const char* kName = "depthwise";
  int64_t count = 0;
  Window3 window{};
  Floats x{};
  const void* weights = nullptr;  ///< [tap, channel], in x's dtype.
  Epilogue epilogue{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    const Window3& w = window;
    Digits digits{i};
    const int channel = digits.next(w.channels / kLanes) * kLanes;
    const int left = digits.next(w.output[2]) * w.strides[2] - w.pads_begin[2];
    const int top = digits.next(w.output[1]) * w.strides[1] - w.pads_begin[1];
    const int first_row = static_cast<int>(digits.rest) * w.input[1];
    Pack<kLanes> sum{};
    with_constant(x.dtype, [&](auto dtype) {
      // A tap in the padding reads the first pixel and drops it, so that no load waits on a branch.
      const auto add = [&](int j, int k) {
        const int row = top + j * w.dilations[1];
        const int column = left + k * w.dilations[2];
        const bool inside = row >= 0 && row < w.input[1] && column >= 0 && column < w.input[2];
        const int pixel = inside ? (first_row + row) * w.input[2] + column : 0;
        const auto seen = Floats{x.data, dtype.value}.load<kLanes>(pixel * w.channels + channel);
        const auto filter =
            Floats{weights, dtype.value}.load<kLanes>((j * w.kernel[2] + k) * w.channels + channel);
        if (inside) sum.add_product(seen, filter);
      };
      if (w.kernel[1] == 3 && w.kernel[2] == 3) {
        OPSCOPE_UNROLL
        for (int tap = 0; tap < 9; ++tap) add(tap / 3, tap % 3);
        return;
      }
      for (int j = 0; j < w.kernel[1]; ++j) {
        for (int k = 0; k < w.kernel[2]; ++k) add(j, k);
      }
    });
    epilogue(sum, i * kLanes, channel);
  }
};

/// Lays out each output pixel's window as a row of `width`, so that a matrix product can do a
/// convolution. In two dimensions. A row is [tap, channel], or `by_planes` [channel, tap] and
/// zeros.
struct Unfold {
  static constexpr const char* kName = "unfold";
  int64_t count = 0;  ///< Of packs.
  Window3 window{};
  int width = 0;
  bool by_planes = false;
  int strides[4] = {};  ///< The input's: image, channel, row and column.
  Floats x{};
  Floats y{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    const Window3& w = window;
    Digits digits{i};
    Digits within{digits.next(width / kLanes) * kLanes};
    const int left = digits.next(w.output[2]) * w.strides[2] - w.pads_begin[2];
    const int top = digits.next(w.output[1]) * w.strides[1] - w.pads_begin[1];
    int channel = by_planes ? 0 : within.next(w.channels);
    int k = within.next(w.kernel[2]);
    int j = within.next(w.kernel[1]);
    if (by_planes) channel = static_cast<int>(within.rest);
    const auto offset = [&] {  // Negative in the padding.
      const int row = top + j * w.dilations[1];
      const int column = left + k * w.dilations[2];
      return row >= 0 && row < w.input[1] && column >= 0 && column < w.input[2] &&
                     channel < w.channels
                 ? static_cast<int>(digits.rest) * strides[0] + channel * strides[1] +
                       row * strides[2] + column * strides[3]
                 : -1;
    };
    Pack<kLanes> pack{};
    if (!by_planes) {
      if (const int at = offset(); at >= 0) pack = x.load<kLanes>(at);
      return y.store(i * kLanes, pack);
    }
    with_constant(x.dtype, [&](auto dtype) {
      pack.fill([&](int) {
        const int at = offset();
        k = k + 1 == w.kernel[2] ? 0 : k + 1;
        j = k > 0 ? j : j + 1 == w.kernel[1] ? 0 : j + 1;
        channel += k == 0 && j == 0 ? 1 : 0;
        const float value = Floats{x.data, dtype.value}[greater(at, 0)];
        return at < 0 ? 0 : value;
      });
    });
    y.store(i * kLanes, pack);
  }
};

/// Ends a transposed convolution, from a product that gave [pixel, tap, filter].
struct Fold {
  static constexpr const char* kName = "fold";
  int64_t count = 0;
  Window3 window{};
  int filters = 1;
  const float* columns = nullptr;
  Epilogue epilogue{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i};
    const int filter = digits.next(filters);
    const int taps = window.kernel[0] * window.kernel[1] * window.kernel[2];
    float sum = 0;
    window.for_each_reader(digits.rest, [&](int tap, int64_t pixel) {
      sum += columns[(pixel * taps + tap) * filters + filter];
    });
    epilogue(Pack<1>{sum}, i, filter);
  }
};

struct Pool {
  static constexpr const char* kName = "pool";
  enum Mode { kMax, kAverage, kAverageWithPadding };

  int64_t count = 0;
  bool packs = false;
  Window3 window{};
  Mode mode = kMax;
  Floats x{};
  Floats y{};

  OPSCOPE_BODY void operator()(int64_t i) const { packs ? run<kLanes>(i * kLanes) : run<1>(i); }

 private:
  template <int N>
  OPSCOPE_BODY void run(int64_t i) const {
    Digits digits{i};
    const int channel = digits.next(window.channels);
    Pack<N> value = pack_of<N>(mode == kMax ? -INFINITY : 0);
    int inside = 0;
    const int padded = window.for_each_tap(digits.rest, [&](int, int64_t pixel) {
      const Pack<N> seen = x.load<N>(pixel * window.channels + channel);
      mode == kMax ? static_cast<void>(value = apply(Binary::kMax, value, seen)) : value.add(seen);
      ++inside;
    });
    const auto divisor = static_cast<float>(mode == kAverage ? inside : padded);
    if (mode != kMax) value.fill([&](int lane) { return value.at[lane] / divisor; });
    y.store(i, value);
  }
};

/// Resize along one axis, from [outer, from, inner] to [outer, to, inner].
struct Blend {
  static constexpr const char* kName = "blend";
  int64_t count = 0;
  int64_t from = 1;
  int64_t to = 1;
  int64_t inner = 1;
  const int64_t* starts = nullptr;  ///< Where each output's taps begin, and the last one's end.
  const int64_t* sources = nullptr;
  const float* weights = nullptr;
  Floats x{};
  Floats y{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i};
    const int64_t within = digits.next(inner);
    const int64_t position = digits.next(to);
    const auto term = [&](int64_t tap) {
      return weights[tap] * x[(digits.rest * from + sources[tap]) * inner + within];
    };
    float sum = term(starts[position]);
    for (int64_t tap = starts[position] + 1; tap < starts[position + 1]; ++tap) sum += term(tap);
    y.set(i, sum);
  }
};

}  // namespace opscope::cuda
