// A decoder's attention: few queries, and a cache that is read once.
#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/caches.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {
namespace {

// Three by four sums leave AVX2 the registers for their factors.
constexpr int kMostQueries = 3;
constexpr int kAcross = 4;

HWY_INLINE void store_lane_sums(const V* sums, float* to) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  const auto fold = [](auto tag, auto a, auto b) HWY_ATTR {
    return hn::Add(
        hn::BitCast(D(), hn::InterleaveLower(tag, hn::BitCast(tag, a), hn::BitCast(tag, b))),
        hn::BitCast(D(), hn::InterleaveUpper(tag, hn::BitCast(tag, a), hn::BitCast(tag, b))));
  };
  const V all =
      fold(hn::Repartition<double, D>(), fold(D(), sums[0], sums[1]), fold(D(), sums[2], sums[3]));
  const hn::Half<D> half;
  const auto halves = hn::Add(hn::LowerHalf(half, all), hn::UpperHalf(half, all));
#if HWY_TARGET == HWY_AVX3
  const hn::Half<hn::Half<D>> quarter;
  hn::StoreU(hn::Add(hn::LowerHalf(quarter, halves), hn::UpperHalf(quarter, halves)), quarter, to);
#else
  hn::StoreU(halves, half, to);
#endif
#else
  for (int i = 0; i < kAcross; ++i) to[i] = lane_sum(sums[i]);
#endif
}

template <int kQueries>
void score_queries(const CacheRows& rows, int64_t first) {
  const int64_t depth = rows.depth;
  const float* heads = rows.heads + first * depth;
  for (int64_t key = 0; key < rows.count; key += kAcross) {
    const float* keys[kAcross];
    V sums[kQueries][kAcross];
    OPSCOPE_UNROLL for (int j = 0; j < kAcross; ++j) {
      keys[j] = rows.cache + HWY_MIN(key + j, rows.count - 1) * rows.cache_stride;
      OPSCOPE_UNROLL for (int q = 0; q < kQueries; ++q) sums[q][j] = splat(0);
    }
    const auto add = [&](int64_t at, int64_t lanes) OPSCOPE_INLINE {
      V queries[kQueries];
      OPSCOPE_UNROLL for (int q = 0; q < kQueries; ++q) queries[q] =
          load_floats(heads + q * depth + at, lanes);
      OPSCOPE_UNROLL for (int j = 0; j < kAcross; ++j) {
        const V part = load_floats(keys[j] + at, lanes);
        OPSCOPE_UNROLL for (int q = 0; q < kQueries; ++q) sums[q][j] =
            hn::MulAdd(queries[q], part, sums[q][j]);
      }
    };
    int64_t at = 0;
    for (; at + kLanes <= depth; at += kLanes) add(at, kLanes);
    if (at < depth) add(at, depth - at);
    OPSCOPE_UNROLL for (int q = 0; q < kQueries; ++q)
        store_lane_sums(sums[q], rows.scores + (first + q) * rows.score_stride + key);
  }
}

/// kUsed vectors of each head from `at` on, of which a single one may have fewer lanes.
template <int kQueries, int kUsed>
HWY_INLINE void weigh_columns(const CacheRows& rows, int64_t first, int64_t at, int64_t lanes) {
  float* heads = rows.heads + first * rows.depth + at;
  const float* scores = rows.scores + first * rows.score_stride;
  const int64_t score_stride = rows.score_stride;
  const int64_t stride = rows.cache_stride;
  V sums[kQueries][kUsed];
  OPSCOPE_UNROLL for (int q = 0; q < kQueries; ++q) {
    OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v) sums[q][v] =
        load_floats(heads + q * rows.depth + v * kLanes, lanes);
  }
  const float* values = rows.cache + at;
  for (int64_t key = 0, count = rows.count; key < count; ++key, values += stride) {
    V weights[kQueries];
    OPSCOPE_UNROLL for (int q = 0; q < kQueries; ++q) weights[q] =
        splat(scores[q * score_stride + key]);
    OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v) {
      const V part = load_floats(values + v * kLanes, lanes);
      OPSCOPE_UNROLL for (int q = 0; q < kQueries; ++q) sums[q][v] =
          hn::MulAdd(weights[q], part, sums[q][v]);
    }
  }
  OPSCOPE_UNROLL for (int q = 0; q < kQueries; ++q) {
    OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v)
        store_floats(sums[q][v], heads + q * rows.depth + v * kLanes, lanes);
  }
}

template <int kQueries>
void weigh_queries(const CacheRows& rows, int64_t first) {
  int64_t at = 0;
  for (; at + kAcross * kLanes <= rows.depth; at += kAcross * kLanes)
    weigh_columns<kQueries, kAcross>(rows, first, at, kLanes);
  for (; at < rows.depth; at += kLanes)
    weigh_columns<kQueries, 1>(rows, first, at, HWY_MIN(rows.depth - at, kLanes));
}

template <auto kOne, auto kTwo, auto kThree>
void by_queries(const CacheRows& rows) {
  for (int64_t first = 0, count = 0; first < rows.queries; first += count) {
    const int64_t left = rows.queries - first;
    count = left == kMostQueries + 1 ? 2 : HWY_MIN(left, kMostQueries);
    (count == 1 ? kOne : count == 2 ? kTwo : kThree)(rows, first);
  }
}

void rotate(const float* x, const float* cos, const float* sin, int64_t pairs, float* y) {
  for (int64_t i = 0; i < pairs; i += kLanes) {
    const int64_t lanes = HWY_MIN(pairs - i, kLanes);
    const V a = load_floats(x + i, lanes);
    const V b = load_floats(x + pairs + i, lanes);
    const V c = load_floats(cos + i, lanes);
    const V s = load_floats(sin + i, lanes);
    store_floats(hn::NegMulAdd(b, s, hn::Mul(a, c)), y + i, lanes);
    store_floats(hn::MulAdd(a, s, hn::Mul(b, c)), y + pairs + i, lanes);
  }
}

}  // namespace

const CacheKernels* caches_table() {
  static constexpr CacheKernels kTable{
      by_queries<score_queries<1>, score_queries<2>, score_queries<3>>,
      by_queries<weigh_queries<1>, weigh_queries<2>, weigh_queries<3>>, rotate};
  return &kTable;
}

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/cpu/simd/dispatch.h"

namespace opscope {

HWY_EXPORT(caches_table);

const CacheKernels& cache_kernels() { return *OPSCOPE_DISPATCH(caches_table)(); }

}  // namespace opscope
#endif
