// The matrix product's micro-kernel: a tile of the result stays in registers while a panel of B
// streams past.
#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/gemm.cc"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "kernels/cpu/simd/math-inl.h"
#include "runtime/isa.h"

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

/// How the factors are given. Only the first has a tile for each number of rows; the others repeat
/// their last row.
enum class Form { kPlain, kIndexed, kPairs, kSimulatedPairs };

/// A few rows of a block, across some of its panels.
struct Strip {
  const float* a;
  const float* b;
  int64_t rows;
  int64_t columns;
  float* c;
  const float* bias;
  const float* addend;
  const char* prefetch;   ///< Where to start fetching during the first panel.
  int64_t prefetch_step;  ///< In bytes, twice every `kUnroll` steps.
};

/// With all 16 of AVX2's registers in use, GCC shuffles the sums about and spills one, which costs
/// a tenth of the speed. Naming the instruction keeps each sum where it is.
template <Form kForm>
HWY_INLINE void accumulate(V& sum, V a, V b) {
  if constexpr (kForm == Form::kSimulatedPairs) {
    const auto bits = [](V pairs)
                          HWY_ATTR { return hn::BitCast(hn::RebindToUnsigned<D>(), pairs); };
    const auto low = [&](V pairs)
                         HWY_ATTR { return hn::BitCast(D(), hn::ShiftLeft<16>(bits(pairs))); };
    const auto high = [&](V pairs) HWY_ATTR {
      return hn::BitCast(D(), hn::ShiftLeft<16>(hn::ShiftRight<16>(bits(pairs))));
    };
    sum = hn::MulAdd(low(a), low(b), hn::MulAdd(high(a), high(b), sum));
    return;
  }
#if HWY_TARGET == HWY_AVX3
  if constexpr (kForm == Form::kPairs) {
    auto raw = sum.raw;
    asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
    sum = V{raw};
    return;
  }
#endif
#if HWY_TARGET == HWY_AVX2 && HWY_COMPILER_GCC_ACTUAL
  auto raw = sum.raw;
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(raw) : "x"(a.raw), "x"(b.raw));
  sum = V{raw};
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

/// kUsed vectors from `column` on. At an edge, the last of them has only `lanes` columns.
template <Form kForm, int kRows, int kUsed, bool kEdge>
HWY_INLINE void multiply_tile(const GemmBlock& block, const Strip& strip, int64_t column,
                              int64_t lanes = kLanes) {
  const int64_t stride = block.c_stride;
  const auto row_of = [&](int64_t r) {
    return kForm == Form::kPlain ? r : HWY_MIN(r, strip.rows - 1);
  };
  V sums[kRows][kUsed];
  const float* a[kRows];
  OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
    a[r] = strip.a + row_of(r) * block.a_stride;
    OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v) sums[r][v] = splat(0);
    __builtin_prefetch(strip.c + row_of(r) * stride + column, 1);
    if (strip.addend) __builtin_prefetch(strip.addend + row_of(r) * stride + column);
  }

  const int64_t panel_at =
      static_cast<int64_t>(static_cast<uint64_t>(column) / kWidth) * block.panel_stride;
  const float* b = strip.b + panel_at + (kEdge ? column % kWidth : 0);
  const std::int32_t* offsets = block.a_offsets;
  const auto step = [&](int64_t k) OPSCOPE_INLINE {
    V right[kUsed];
    OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v) right[v] = load(b + v * kLanes);
    b += kWidth;
    if constexpr (kForm == Form::kIndexed) k = offsets[k];
    OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
      const V left = splat(a[r][k]);
      OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v) accumulate<kForm>(sums[r][v], left, right[v]);
    }
  };
  const char* prefetch = strip.prefetch + panel_at * int64_t{sizeof(float)};
  const int64_t prefetch_step = strip.prefetch_step;
  int64_t k = 0;
  for (const int64_t end = block.k - kUnroll; kForm != Form::kSimulatedPairs && k <= end;
       k += kUnroll, prefetch += 2 * prefetch_step) {
    __builtin_prefetch(prefetch, 0, 2);
    __builtin_prefetch(prefetch + prefetch_step, 0, 2);
    OPSCOPE_UNROLL for (int64_t u = 0; u < kUnroll; ++u) step(k + u);
  }
  for (; k < block.k; ++k) step(k);

  const auto count = [&](int v) { return kEdge && v == kUsed - 1 ? lanes : kLanes; };
  const auto each = [&](const auto& work) OPSCOPE_INLINE {
    OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
      OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v)
          work(sums[r][v], row_of(r) * stride + column + v * kLanes, v);
    }
  };
  if (strip.bias) {
    V bias[kUsed];
    OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v) bias[v] =
        load_floats(strip.bias + column + v * kLanes, count(v));
    each([&](V& sum, int64_t, int v) OPSCOPE_INLINE { sum = hn::Add(sum, bias[v]); });
  }
  if (const float* addend = strip.addend) {
    each([&](V& sum, int64_t at, int v)
             OPSCOPE_INLINE { sum = hn::Add(sum, load_floats(addend + at, count(v))); });
  }
  if (block.activation.kind == Unary::kClip) {
    const V low = splat(block.activation.alpha);
    const V high = splat(block.activation.beta);
    each([&](V& sum, int64_t, int) OPSCOPE_INLINE { sum = clip(sum, low, high); });
  }
  each([&, c = strip.c](V& sum, int64_t at, int v)
           OPSCOPE_INLINE { store_floats(sum, c + at, count(v)); });
}

template <Form kForm, int kRows>
HWY_NOINLINE void multiply_strip(const GemmBlock& block, const Strip& strip) {
  int64_t j = 0;
  for (; j + kWidth <= strip.columns; j += kWidth)
    multiply_tile<kForm, kRows, kVectors, false>(block, strip, j);
  for (; j + kLanes < strip.columns; j += 2 * kLanes) {
    multiply_tile<kForm, kRows, 2, true>(block, strip, j,
                                         HWY_MIN(strip.columns - j - kLanes, kLanes));
  }
  if (j < strip.columns) multiply_tile<kForm, kRows, 1, true>(block, strip, j, strip.columns - j);
}

template <Form kForm>
void multiply_rows(const GemmBlock& block, const Strip& strip) {
  if constexpr (kForm == Form::kPlain) {
    switch (strip.rows) {
      case 5: return multiply_strip<kForm, 5>(block, strip);
      case 4: return multiply_strip<kForm, 4>(block, strip);
      case 3: return multiply_strip<kForm, 3>(block, strip);
      case 2: return multiply_strip<kForm, 2>(block, strip);
      case 1: return multiply_strip<kForm, 1>(block, strip);
      default: break;
    }
  } else if constexpr (kForm != Form::kSimulatedPairs) {
    if (strip.rows <= 4) return multiply_strip<kForm, 4>(block, strip);
  }
  multiply_strip<kForm, kTileRows>(block, strip);
}

template <Form kForm>
void multiply_as(const GemmBlock& block) {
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
                        rows,
                        columns,
                        block.c + corner,
                        block.bias ? block.bias + j : nullptr,
                        block.addend ? block.addend + corner : nullptr,
                        prefetch,
                        prefetch_step};
      multiply_rows<kForm>(block, strip);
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

void multiply(const GemmBlock& block) {
  block.a_offsets ? multiply_as<Form::kIndexed>(block) : multiply_as<Form::kPlain>(block);
}

void pair_rows(const float* x, void* y, int64_t count) {
  const hn::RebindToUnsigned<D> words;
  auto* to = static_cast<std::uint32_t*>(y);
  for (const float* end = x + count; x < end; x += 2 * kWidth, to += kWidth) {
    for (int64_t j = 0; j < kWidth; j += kLanes) {
      hn::StoreU(hn::Or(hn::ShiftRight<16>(hn::BitCast(words, load(x + j))),
                        hn::BitCast(words, load(x + kWidth + j))),
                 words, to + j);
    }
  }
}

#if HWY_TARGET == HWY_AVX3
__attribute__((target("avx512bf16,avx512bw,avx512vl"))) void round_natively(
    const float* x, int64_t x_stride, float* y, int64_t y_stride, int64_t rows, int64_t pairs) {
  for (; rows > 0; --rows, x += x_stride, y += y_stride) {
    for (int64_t i = 0; i < 2 * pairs; i += kLanes) {
      const auto used = static_cast<__mmask16>((1U << HWY_MIN(2 * pairs - i, kLanes)) - 1);
      const auto rounded = _mm512_cvtneps_pbh(_mm512_maskz_loadu_ps(used, x + i));
      _mm256_mask_storeu_epi16(y + i / 2, used, __builtin_bit_cast(__m256i, rounded));
    }
  }
}
#endif

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
void round_in_software(const float* x, int64_t x_stride, float* y, int64_t y_stride, int64_t rows,
                       int64_t pairs) {
  for (; rows > 0; --rows, x += x_stride, y += y_stride)
    integer_kernels().to_bfloat16(x, reinterpret_cast<std::uint16_t*>(y), 2 * pairs);
}
#endif

}  // namespace

const GemmKernels* gemm_table([[maybe_unused]] IsaSet usable) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  static constexpr GemmKernels kSimulated{kTileRows,         kWidth,
                                          multiply,          multiply_as<Form::kSimulatedPairs>,
                                          round_in_software, pair_rows};
  if (usable & isa::kSimulatedDots) return &kSimulated;
#endif
#if HWY_TARGET == HWY_AVX3
  static constexpr GemmKernels kNative{
      kTileRows, kWidth, multiply, multiply_as<Form::kPairs>, round_natively, pair_rows};
  if (usable & isa::kAvx512Bf16) return &kNative;
#endif
  static constexpr GemmKernels kTable{kTileRows, kWidth, multiply, nullptr, nullptr, pair_rows};
  return &kTable;
}

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/cpu/simd/dispatch.h"

namespace opscope {

HWY_EXPORT(gemm_table);

const GemmKernels& gemm_kernels() { return *OPSCOPE_DISPATCH(gemm_table)(usable_isa()); }

}  // namespace opscope
#endif
