// The matrix product's micro-kernel: a tile of the result stays in registers while a panel of B
// streams past.
#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/gemm.cc"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {
namespace {

// 6 rows by 2 vectors fills 16 registers, and 6 by 4 suits the targets that have 32.
constexpr int kTileRows = 6;
constexpr int kVectors = (HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3) ? 2 : 4;
constexpr int64_t kWidth = kVectors * kLanes;
constexpr int64_t kUnroll = 4;

/// The panels that one strip of rows goes through before the next strip starts: they stay in the
/// level-2 cache, and the strip in level 1.
constexpr int64_t kGroupFloats = 16 * 1024;

/// A few rows of a block, across some of its panels.
struct Strip {
  const float* a;
  const float* b;
  int64_t panels;
  float* c;
  int64_t c_stride;
  const float* bias;
  const float* addend;
  const char* prefetch;   ///< Where to start fetching during the first panel.
  int64_t prefetch_step;  ///< In bytes, twice every `kUnroll` steps.
  bool half = false;      ///< Half a panel follows the whole ones.
};

/// With all 16 of AVX2's registers in use, GCC shuffles the sums about and spills one, which costs
/// a tenth of the speed. Naming the instruction keeps each sum where it is.
HWY_INLINE void accumulate(V& sum, V a, V b) {
#if HWY_TARGET == HWY_AVX2 && HWY_COMPILER_GCC_ACTUAL
  auto raw = sum.raw;
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(raw) : "x"(a.raw), "x"(b.raw));
  sum = V{raw};
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

/// It uses the first kUsed vectors of the panel.
template <int kRows, int kUsed>
HWY_INLINE void multiply_tile(const GemmBlock& block, const Strip& strip, int64_t panel) {
  const int64_t column = panel * kWidth;
  const int64_t stride = strip.c_stride;
  V sums[kRows][kUsed];
  const float* a[kRows];
  OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
    a[r] = strip.a + r * block.a_stride;
    OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v) sums[r][v] = splat(0);
    __builtin_prefetch(strip.c + r * stride + column, 1);
    if (strip.addend) __builtin_prefetch(strip.addend + r * stride + column);
  }

  const float* b = strip.b + panel * block.panel_stride;
  const auto step = [&](int64_t k) OPSCOPE_INLINE {
    V right[kUsed];
    OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v) right[v] = load(b + v * kLanes);
    b += kWidth;
    OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
      const V left = splat(a[r][k]);
      OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v) accumulate(sums[r][v], left, right[v]);
    }
  };
  const char* prefetch = strip.prefetch + panel * block.panel_stride * int64_t{sizeof(float)};
  const int64_t prefetch_step = strip.prefetch_step;
  int64_t k = 0;
  for (const int64_t end = block.k - kUnroll; k <= end;
       k += kUnroll, prefetch += 2 * prefetch_step) {
    __builtin_prefetch(prefetch, 0, 2);
    __builtin_prefetch(prefetch + prefetch_step, 0, 2);
    OPSCOPE_UNROLL for (int64_t u = 0; u < kUnroll; ++u) step(k + u);
  }
  for (; k < block.k; ++k) step(k);

  const auto each = [&](const auto& work) OPSCOPE_INLINE {
    OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
      OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v)
          work(sums[r][v], r * stride, column + v * kLanes);
    }
  };
  if (const float* bias = strip.bias) {
    each([&](V& sum, int64_t, int64_t j) HWY_ATTR { sum = hn::Add(sum, load(bias + j)); });
  }
  if (const float* addend = strip.addend) {
    each([&](V& sum, int64_t row, int64_t j)
             HWY_ATTR { sum = hn::Add(sum, load(addend + row + j)); });
  }
  if (block.activation.kind == Unary::kClip) {
    const V low = splat(block.activation.alpha);
    const V high = splat(block.activation.beta);
    each([&](V& sum, int64_t, int64_t) HWY_ATTR { sum = clip(sum, low, high); });
  }
  each([&, c = strip.c](V& sum, int64_t row, int64_t j) HWY_ATTR { store(sum, c + row + j); });
}

template <int kRows>
HWY_NOINLINE void multiply_strip(const GemmBlock& block, const Strip& strip) {
  for (int64_t panel = 0; panel < strip.panels; ++panel)
    multiply_tile<kRows, kVectors>(block, strip, panel);
  if (strip.half) multiply_tile<kRows, kVectors / 2>(block, strip, strip.panels);
}

void multiply_rows(const GemmBlock& block, const Strip& strip, int64_t rows) {
  switch (rows) {
    case 6: return multiply_strip<6>(block, strip);
    case 5: return multiply_strip<5>(block, strip);
    case 4: return multiply_strip<4>(block, strip);
    case 3: return multiply_strip<3>(block, strip);
    case 2: return multiply_strip<2>(block, strip);
    default: return multiply_strip<1>(block, strip);
  }
}

/// The columns after a strip's whole panels, worked in a full-width copy.
void multiply_rest(const GemmBlock& block, const Strip& strip, int64_t rows, int64_t columns) {
  const auto copy = [&](const float* from, float* to) OPSCOPE_INLINE {
    int64_t j = 0;
    for (; j + kLanes <= columns; j += kLanes) store(load(from + j), to + j);
    for (; j < columns; ++j) to[j] = from[j];
  };
  float bias[kWidth] = {};
  float values[kTileRows * kWidth];
  const int64_t first = strip.panels * kWidth;
  if (strip.bias) copy(strip.bias + first, bias);
  for (int64_t r = 0; strip.addend && r < rows; ++r) {
    std::fill_n(values + r * kWidth, kWidth, 0);
    copy(strip.addend + r * strip.c_stride + first, values + r * kWidth);
  }
  multiply_rows(block,
                {strip.a, strip.b + strip.panels * block.panel_stride, 1, values, kWidth,
                 strip.bias ? bias : nullptr, strip.addend ? values : nullptr, strip.prefetch, 0},
                rows);
  for (int64_t r = 0; r < rows; ++r)
    copy(values + r * kWidth, strip.c + r * strip.c_stride + first);
}

void multiply(const GemmBlock& block) {
  const bool activates =
      block.activation.kind != Unary::kClip && block.activation.kind != Unary::kIdentity;
  const auto activate = activates ? row_kernels().unary : nullptr;
  const int64_t group_width = HWY_MAX(kGroupFloats / (block.k * kWidth), 1) * kWidth;
  // Weights come from far away, so each strip fetches its share of the next group's.
  const int64_t strips = (block.m + kTileRows - 1) / kTileRows;
  const int64_t share = block.k * kWidth * int64_t{sizeof(float)} / strips;
  const int64_t fetches = HWY_MAX(block.k / kUnroll * 2, 1);
  const int64_t prefetch_step = HWY_MIN((share + fetches - 1) / fetches, 64);
  for (int64_t j = 0, activated = 0; j < block.n; j += group_width) {
    const int64_t columns = HWY_MIN(group_width, block.n - j);
    const float* b = block.b + j / kWidth * block.panel_stride;
    const float* next =
        j + columns < block.n ? b + columns / kWidth * block.panel_stride : block.b_next;
    const auto* prefetch = reinterpret_cast<const char*>(next ? next : b);
    for (int64_t i = 0, rows = 0; i < block.m; i += rows, prefetch += share) {
      // Two middling strips at the end are faster than a full one and a thin one.
      const int64_t left = block.m - i;
      rows = left <= kTileRows ? left : left < kTileRows + 4 ? (left + 1) / 2 : kTileRows;
      const int64_t corner = i * block.c_stride + j;
      const Strip strip{block.a + i * block.a_stride,
                        b,
                        columns / kWidth,
                        block.c + corner,
                        block.c_stride,
                        block.bias ? block.bias + j : nullptr,
                        block.addend ? block.addend + corner : nullptr,
                        prefetch,
                        prefetch_step,
                        columns % kWidth == kWidth / 2};
      multiply_rows(block, strip, rows);
      if (columns % kWidth != 0 && !strip.half) multiply_rest(block, strip, rows, columns % kWidth);
    }
    // In rows long enough to keep the pipeline full, while they are still in the cache.
    constexpr int64_t kActivatedTogether = 256;
    if (!activates || (j + columns - activated < kActivatedTogether && j + columns < block.n))
      continue;
    for (int64_t i = 0; i < block.m; ++i) {
      float* row = block.c + i * block.c_stride + activated;
      activate(block.activation, row, row, j + columns - activated);
    }
    activated = j + columns;
  }
}

}  // namespace

const GemmKernels* gemm_table() {
  static constexpr GemmKernels kTable{kTileRows, kWidth, multiply};
  return &kTable;
}

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opscope {

HWY_EXPORT(gemm_table);

const GemmKernels& gemm_kernels() { return *HWY_DYNAMIC_DISPATCH(gemm_table)(); }

}  // namespace opscope
#endif
