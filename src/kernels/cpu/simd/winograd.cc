// Winograd's three transforms, a vector of channels at a time. Each is a one-dimensional transform
// down the columns of a tile, then along its rows.
#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/winograd.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/pixels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {
namespace {

HWY_INLINE V times(float factor, V x) { return hn::Mul(splat(factor), x); }
HWY_INLINE V plus(V sum, float factor, V x) { return hn::MulAdd(splat(factor), x, sum); }

/// F(2, 3), at the points 0, 1, -1 and infinity.
struct TwoOutputs {
  static constexpr int kOutputs = 2;
  static constexpr int kPoints = 4;

  static HWY_INLINE void input(const V* d, V* t) {
    t[0] = hn::Sub(d[0], d[2]);
    t[1] = hn::Add(d[1], d[2]);
    t[2] = hn::Sub(d[2], d[1]);
    t[3] = hn::Sub(d[3], d[1]);
  }
  static HWY_INLINE void filter(const V* g, V* t) {
    t[0] = g[0];
    t[1] = times(0.5F, hn::Add(hn::Add(g[0], g[2]), g[1]));
    t[2] = times(0.5F, hn::Sub(hn::Add(g[0], g[2]), g[1]));
    t[3] = g[2];
  }
  static HWY_INLINE void output(const V* m, V* y) {
    y[0] = hn::Add(m[0], hn::Add(m[1], m[2]));
    y[1] = hn::Add(m[3], hn::Sub(m[1], m[2]));
  }
};

/// F(4, 3), at 0, a, -a, b, -b and infinity. Points that are nearly each other's reciprocals keep
/// the transforms' entries close to 1, and so lose less to rounding than the usual 1 and 2.
struct FourOutputs {
  static constexpr int kOutputs = 4;
  static constexpr int kPoints = 6;
  static constexpr float kA = 0.625F;
  static constexpr float kB = 1.5F;
  static constexpr float kAA = kA * kA;
  static constexpr float kBB = kB * kB;

  static HWY_INLINE void input(const V* d, V* t) {
    t[0] = plus(plus(d[4], -kAA - kBB, d[2]), kAA * kBB, d[0]);
    t[1] = plus(plus(d[4], -kBB, d[2]), kA, plus(d[3], -kBB, d[1]));
    t[2] = plus(plus(d[4], -kBB, d[2]), -kA, plus(d[3], -kBB, d[1]));
    t[3] = plus(plus(d[4], -kAA, d[2]), kB, plus(d[3], -kAA, d[1]));
    t[4] = plus(plus(d[4], -kAA, d[2]), -kB, plus(d[3], -kAA, d[1]));
    t[5] = plus(plus(d[5], -kAA - kBB, d[3]), kAA * kBB, d[1]);
  }
  static HWY_INLINE void filter(const V* g, V* t) {
    const auto at = [&](float x, float other) OPSCOPE_INLINE {
      return times(0.5F / (x * x * (x * x - other * other)),
                   plus(plus(g[0], x * x, g[2]), x, g[1]));
    };
    t[0] = times(1 / (kAA * kBB), g[0]);
    t[1] = at(kA, kB);
    t[2] = at(-kA, kB);
    t[3] = at(kB, kA);
    t[4] = at(-kB, kA);
    t[5] = g[2];
  }
  static HWY_INLINE void output(const V* m, V* y) {
    const V even_a = hn::Add(m[1], m[2]);
    const V odd_a = hn::Sub(m[1], m[2]);
    const V even_b = hn::Add(m[3], m[4]);
    const V odd_b = hn::Sub(m[3], m[4]);
    y[0] = hn::Add(m[0], hn::Add(even_a, even_b));
    y[1] = plus(times(kA, odd_a), kB, odd_b);
    y[2] = plus(times(kAA, even_a), kBB, even_b);
    y[3] = plus(plus(m[5], kAA * kA, odd_a), kBB * kB, odd_b);
  }
};

/// From the kIn x kIn values of `get(i, j)` to the kOut x kOut calls of `put(i, j, value)`.
template <int kIn, int kOut, void (*kLine)(const V*, V*), class Get, class Put>
HWY_INLINE void transform(const Get& get, const Put& put) {
  V half[kOut][kIn];
  V from[kIn];
  V to[kOut];
  for (int j = 0; j < kIn; ++j) {
    OPSCOPE_UNROLL for (int i = 0; i < kIn; ++i) from[i] = get(i, j);
    kLine(from, to);
    OPSCOPE_UNROLL for (int i = 0; i < kOut; ++i) half[i][j] = to[i];
  }
  for (int i = 0; i < kOut; ++i) {
    kLine(half[i], to);
    OPSCOPE_UNROLL for (int j = 0; j < kOut; ++j) put(i, j, to[j]);
  }
}

template <class F>
void transform_filters(const float* panel, int64_t channels, int64_t width, float* to,
                       int64_t point_step) {
  for (int64_t c = 0; c < channels; ++c, panel += 9 * width, to += width) {
    for (int64_t lane = 0; lane < width; lane += kLanes) {
      transform<3, F::kPoints, F::filter>(
          [&](int i, int j) OPSCOPE_INLINE { return load(panel + (3 * i + j) * width + lane); },
          [&](int i, int j, V value)
              OPSCOPE_INLINE { store(value, to + (i * F::kPoints + j) * point_step + lane); });
    }
  }
}

template <class F>
void transform_input(const float* image, const Plane& given, float* to, int64_t point_step) {
  const Plane p = given;
  const bool inside = p.holds(0, 0) && p.holds(F::kPoints - 1, F::kPoints - 1);
  for_channels(p.channels, [&](auto lanes) OPSCOPE_INLINE {
    const auto get = [&](int i, int j) OPSCOPE_INLINE { return lanes.get(image + p.offset(i, j)); };
    const auto padded = [&](int i, int j)
                            OPSCOPE_INLINE { return p.holds(i, j) ? get(i, j) : splat(0); };
    const auto put = [&](int i, int j, V value) OPSCOPE_INLINE {
      store(value, to + (i * F::kPoints + j) * point_step + lanes.first);
    };
    inside ? transform<F::kPoints, F::kPoints, F::input>(get, put)
           : transform<F::kPoints, F::kPoints, F::input>(padded, put);
  });
}

template <class F>
void transform_output(const float* from, int64_t point_step, const Plane& given,
                      const PixelOutput& output) {
  const Plane p = given;
  const PixelWriter writer(output);
  const int64_t rows = HWY_MIN(F::kOutputs, p.height - p.y);
  const int64_t columns = HWY_MIN(F::kOutputs, p.width - p.x);
  for_channels(output.channels, [&](auto lanes) OPSCOPE_INLINE {
    const V bias = writer.bias(lanes);
    transform<F::kPoints, F::kOutputs, F::output>(
        [&](int i, int j)
            OPSCOPE_INLINE { return load(from + (i * F::kPoints + j) * point_step + lanes.first); },
        [&](int i, int j, V value) OPSCOPE_INLINE {
          if (i < rows && j < columns) writer.put(lanes, hn::Add(value, bias), p.offset(i, j));
        });
  });
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) writer.activate(p.offset(i, j), output.channels);
  }
}

template <class F>
constexpr WinogradKernels kTable{transform_filters<F>, transform_input<F>, transform_output<F>};

}  // namespace

const WinogradKernels* winograd_table(int size) {
  return size == 4 ? &kTable<FourOutputs> : &kTable<TwoOutputs>;
}

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/cpu/simd/dispatch.h"

namespace opscope {

HWY_EXPORT(winograd_table);

const WinogradKernels& winograd_kernels(int size) {
  return *OPSCOPE_DISPATCH(winograd_table)(size);
}

}  // namespace opscope
#endif
