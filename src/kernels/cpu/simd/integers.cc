// Products are of 16-bit values, summed in pairs into 32 bits. The instruction that multiplies
// bytes directly saturates, so it would not be exact.
#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/integers.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/integers.h"
#include "kernels/cpu/simd/math-inl.h"
#include "runtime/elements.h"

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {
namespace {

using Byte = std::uint8_t;
using DI = hn::RebindToSigned<D>;
using VI = hn::Vec<DI>;
using DB = hn::Rebind<Byte, D>;

constexpr int kTileRows = 6;
constexpr int kVectors = (HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3) ? 2 : 4;
constexpr int64_t kWidth = kVectors * kLanes;

HWY_INLINE VI load_pairs(const std::int16_t* from) {
  return hn::LoadU(DI(), reinterpret_cast<const std::int32_t*>(from));
}

/// As in the float kernel, naming the instructions keeps AVX2's sums in their registers. Both
/// products come before their additions, which Zen 3 schedules about 5% better.
HWY_INLINE void accumulate(VI* sums, VI a, const VI* b) {
#if HWY_TARGET == HWY_AVX2 && HWY_COMPILER_GCC_ACTUAL
  auto first = sums[0].raw;
  auto second = sums[1].raw;
  auto left = a.raw;
  decltype(left) products;
  asm volatile(
      "vpmaddwd %4, %2, %3\n\tvpmaddwd %5, %2, %2\n\tvpaddd %3, %0, %0\n\tvpaddd %2, %1, %1"
      : "+x"(first), "+x"(second), "+&x"(left), "=&x"(products)
      : "x"(b[0].raw), "x"(b[1].raw));
  sums[0] = VI{first};
  sums[1] = VI{second};
#elif HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  const auto low = [](VI pairs) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(pairs)); };
  for (int v = 0; v < kVectors; ++v) {
    sums[v] = hn::Add(hn::Add(sums[v], hn::Mul(low(a), low(b[v]))),
                      hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b[v])));
  }
#else
  const hn::Repartition<std::int16_t, DI> halves;
  OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) {
    VI second = hn::Zero(DI());
    const VI first = hn::ReorderWidenMulAccumulate(
        DI(), hn::BitCast(halves, a), hn::BitCast(halves, b[v]), hn::Zero(DI()), second);
    sums[v] = hn::Add(sums[v], hn::RearrangeToOddPlusEven(first, second));
  }
#endif
}

template <int kRows>
HWY_NOINLINE void multiply_tile(const IntegerBlock& block, int64_t row, int64_t panel,
                                const char* prefetch, int64_t prefetch_step) {
  VI sums[kRows][kVectors];
  const std::int16_t* a[kRows];
  OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
    a[r] = block.a + (row + r) * block.a_stride;
    OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(DI());
  }
  const std::int16_t* b = block.b + panel * block.pairs * 2 * kWidth;
  const auto step = [&](int64_t k) OPSCOPE_INLINE {
    VI right[kVectors];
    OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = load_pairs(b + 2 * v * kLanes);
    b += 2 * kWidth;
    OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
      float pair;  // A float's broadcast is a plain load.
      std::memcpy(&pair, a[r] + 2 * k, sizeof(pair));
      accumulate(sums[r], hn::BitCast(DI(), splat(pair)), right);
    }
  };
  int64_t k = 0;
  for (const int64_t end = block.pairs - 4; k <= end; k += 4, prefetch += prefetch_step) {
    __builtin_prefetch(prefetch, 0, 2);
    OPSCOPE_UNROLL for (int u = 0; u < 4; ++u) step(k + u);
  }
  for (; k < block.pairs; ++k) step(k);
  std::int32_t* to = block.sums + (row * block.panels + panel) * kWidth;
  OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r, to += block.panels * kWidth) {
    OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[r][v], DI(), to + v * kLanes);
  }
}

void multiply(const IntegerBlock& block) {
  static constexpr decltype(&multiply_tile<1>) kTiles[kTileRows]{
      multiply_tile<1>, multiply_tile<2>, multiply_tile<3>,
      multiply_tile<4>, multiply_tile<5>, multiply_tile<6>};
  // Each tile fetches its share of the next panel.
  const int64_t panel_bytes = block.pairs * kWidth * 4;
  const int64_t tiles = (block.rows + kTileRows - 1) / kTileRows;
  const int64_t prefetch_step = HWY_MIN(kWidth * 16 / tiles + 1, 64);
  for (int64_t panel = 0; panel < block.panels; ++panel) {
    const char* next = panel + 1 < block.panels
                           ? reinterpret_cast<const char*>(block.b) + (panel + 1) * panel_bytes
                           : reinterpret_cast<const char*>(block.b_next);
    for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
      const int64_t rows = (block.rows - row + tiles - tile - 1) / (tiles - tile);
      kTiles[rows - 1](block, row, panel, next + panel_bytes * tile / tiles, prefetch_step);
      row += rows;
    }
  }
}

/// Calls `work(i, count)` for each vector's worth. `count` is the constant kLanes but at the end.
template <class Work>
HWY_INLINE void for_vectors(int64_t count, const Work& work) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) work(i, kLanes);
  if (i < count) work(i, count - i);
}

HWY_INLINE V load_floats(const float* from, int64_t count) {
  return count == kLanes ? load(from) : load_part(from, count);
}
HWY_INLINE void store_floats(V value, float* to, int64_t count) {
  count == kLanes ? store(value, to) : store_part(value, to, count);
}

/// Less the zero point.
HWY_INLINE V load_levels(const Byte* from, int64_t count, ByteCode code) {
  Byte rest[kLanes] = {};
  if (count < kLanes) from = static_cast<const Byte*>(std::memcpy(rest, from, count));
  const VI levels = hn::Xor(hn::PromoteTo(DI(), hn::LoadU(DB(), from)), hn::Set(DI(), code.flip));
  return hn::ConvertTo(D(), hn::Sub(levels, hn::Set(DI(), code.zero)));
}

/// Rounds to even. NaN becomes `low`. The bounds are relative to the zero point.
HWY_INLINE void store_levels(V value, V low, V high, ByteCode code, Byte* to, int64_t count) {
  value = hn::Min(hn::IfThenElse(hn::Gt(value, low), value, low), high);
  // Adding this leaves the rounded value in the lowest bits.
  const VI levels =
      hn::Add(hn::BitCast(DI(), hn::Add(value, splat(0x1.8p23F))), hn::Set(DI(), code.zero));
  const hn::RebindToUnsigned<D> words;
  const auto bytes = hn::Xor(hn::TruncateTo(DB(), hn::BitCast(words, levels)),
                             hn::Set(DB(), static_cast<Byte>(code.flip)));
  if (count == kLanes) return hn::StoreU(bytes, DB(), to);
  Byte rest[kLanes];
  hn::StoreU(bytes, DB(), rest);
  std::memcpy(to, rest, count);
}

HWY_INLINE V level(int value, ByteCode code) {
  return splat(static_cast<float>(value - code.zero));
}

void widen(const Byte* x, ByteCode code, std::int16_t* y, int64_t count) {
  const hn::CappedTag<std::int16_t, 16> shorts;
  const hn::Rebind<Byte, decltype(shorts)> bytes;
  constexpr int64_t kStep = hn::MaxLanes(shorts);
  const auto flip = hn::Set(shorts, static_cast<std::int16_t>(code.flip));
  const auto zero = hn::Set(shorts, static_cast<std::int16_t>(code.zero));
  // The last vector overlaps the one before it.
  for (int64_t next = 0; count >= kStep && next < count; next += kStep) {
    const int64_t i = HWY_MIN(next, count - kStep);
    hn::StoreU(hn::Sub(hn::Xor(hn::PromoteTo(shorts, hn::LoadU(bytes, x + i)), flip), zero), shorts,
               y + i);
  }
  for (int64_t i = 0; count < kStep && i < count; ++i)
    y[i] = static_cast<std::int16_t>((x[i] ^ code.flip) - code.zero);
}

void weigh_taps(const Byte* const* taps, int64_t count, ByteCode code, const float* weights,
                int64_t weight_stride, std::int32_t* sums, int64_t channels) {
  for_vectors(channels, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
    V sum = splat(0);
    for (int64_t tap = 0; tap < count; ++tap)
      sum = hn::MulAdd(load_levels(taps[tap] + i, lanes, code),
                       load(weights + tap * weight_stride + i), sum);
    hn::StoreU(hn::ConvertTo(DI(), sum), DI(), sums + i);
  });
}

void largest_of_taps(const Byte* const* taps, int64_t count, int flip, Byte* y, int64_t channels) {
  const auto run = [&](auto bytes, int64_t i) OPSCOPE_INLINE {
    const auto flips = hn::Set(bytes, static_cast<Byte>(flip));
    for (; i + int64_t{hn::MaxLanes(bytes)} <= channels; i += hn::MaxLanes(bytes)) {
      auto top = hn::Zero(bytes);
      for (int64_t tap = 0; tap < count; ++tap)
        top = hn::Max(top, hn::Xor(hn::LoadU(bytes, taps[tap] + i), flips));
      hn::StoreU(hn::Xor(top, flips), bytes, y + i);
    }
    return i;
  };
  run(hn::CappedTag<Byte, 1>(), run(hn::ScalableTag<Byte>(), 0));
}

void to_points(const Byte* const* taps, ByteCode code, std::int16_t* points, int64_t point_stride,
               int64_t channels) {
  const hn::CappedTag<std::int16_t, 16> shorts;
  const hn::Rebind<Byte, decltype(shorts)> bytes;
  using Shorts = hn::Vec<decltype(shorts)>;
  constexpr int64_t kStep = hn::MaxLanes(shorts);
  const auto flip = hn::Set(shorts, static_cast<std::int16_t>(code.flip));
  const auto zero = hn::Set(shorts, static_cast<std::int16_t>(code.zero));
  const auto mix = [](Shorts* v, int step) OPSCOPE_INLINE {
    const Shorts b = v[step];
    const Shorts c = v[2 * step];
    v[0] = hn::Sub(v[0], c);
    v[step] = hn::Add(b, c);
    v[2 * step] = hn::Sub(c, b);
    v[3 * step] = hn::Sub(b, v[3 * step]);
  };
  for (int64_t next = 0; next < channels; next += kStep) {
    const int64_t i = HWY_MIN(next, channels - kStep);
    Shorts v[16];
    OPSCOPE_UNROLL for (int tap = 0; tap < 16; ++tap) {
      v[tap] = hn::Sub(hn::Xor(hn::PromoteTo(shorts, hn::LoadU(bytes, taps[tap] + i)), flip), zero);
    }
    OPSCOPE_UNROLL for (int k = 0; k < 4; ++k) mix(v + k, 4);
    OPSCOPE_UNROLL for (int k = 0; k < 4; ++k) mix(v + 4 * k, 1);
    OPSCOPE_UNROLL for (int k = 0; k < 16; ++k)
        hn::StoreU(v[k], shorts, points + k * point_stride + i);
  }
}

void from_points(const std::int32_t* points, int64_t point_stride, std::int32_t* sums,
                 int64_t line_stride, int64_t columns) {
  for (int64_t i = 0; i < columns; i += kLanes) {
    VI lines[2][4];
    OPSCOPE_UNROLL for (int k = 0; k < 4; ++k) {
      const auto at = [&](int row) OPSCOPE_INLINE {
        return hn::LoadU(DI(), points + (4 * row + k) * point_stride + i);
      };
      lines[0][k] = hn::Add(hn::Add(at(0), at(1)), at(2));
      lines[1][k] = hn::Sub(hn::Sub(at(1), at(2)), at(3));
    }
    OPSCOPE_UNROLL for (int line = 0; line < 2; ++line) {
      const VI* v = lines[line];
      std::int32_t* to = sums + line * line_stride + i;
      hn::StoreU(hn::ShiftRight<2>(hn::Add(hn::Add(v[0], v[1]), v[2])), DI(), to);
      hn::StoreU(hn::ShiftRight<2>(hn::Sub(hn::Sub(v[1], v[2]), v[3])), DI(), to + columns);
    }
  }
}

HWY_INLINE V scaled(const IntegerRows& rows, int64_t row, int64_t i) {
  const VI sum = hn::Add(hn::LoadU(DI(), rows.sums + row * rows.sums_stride + i),
                         hn::LoadU(DI(), rows.whole_bias + i));
  return hn::Add(hn::Mul(hn::ConvertTo(D(), sum), load(rows.scale + i)), load(rows.bias + i));
}

void scale_sums(const IntegerRows& given, const float* residual, float* y) {
  const IntegerRows rows = given;
  for (int64_t row = 0, at = 0; row < rows.rows; ++row, at += rows.y_stride) {
    for_vectors(rows.columns, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
      const V value = scaled(rows, row, i);
      store_floats(residual ? hn::Add(value, load_floats(residual + at + i, lanes)) : value,
                   y + at + i, lanes);
    });
  }
}

void round_sums(const IntegerRows& given, ByteCode code, float low, float high, Byte* y) {
  const IntegerRows rows = given;  // A copy, which stores of bytes cannot be taken to change.
  for (int64_t row = 0; row < rows.rows; ++row, y += rows.y_stride) {
    for_vectors(rows.columns, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
      store_levels(scaled(rows, row, i), splat(low), splat(high), code, y + i, lanes);
    });
  }
}

void quantize(const float* x, ByteCode code, Byte* y, int64_t count) {
  for_vectors(count, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
    store_levels(hn::Div(load_floats(x + i, lanes), splat(code.scale)), level(0, code),
                 level(255, code), code, y + i, lanes);
  });
}

void dequantize(const Byte* x, ByteCode code, float* y, int64_t count) {
  for_vectors(count, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
    store_floats(hn::Mul(load_levels(x + i, lanes, code), splat(code.scale)), y + i, lanes);
  });
}

void add(const Byte* a, ByteCode a_code, const Byte* b, ByteCode b_code, Byte* y, ByteCode code,
         int64_t count) {
  for_vectors(count, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
    const V sum = hn::Add(hn::Mul(load_levels(a + i, lanes, a_code), splat(a_code.scale)),
                          hn::Mul(load_levels(b + i, lanes, b_code), splat(b_code.scale)));
    store_levels(hn::Div(sum, splat(code.scale)), level(0, code), level(255, code), code, y + i,
                 lanes);
  });
}

void extend_range(const float* x, int64_t count, float* range) {
  V low = splat(range[0]);
  V high = splat(range[1]);
  V nans = splat(0);
  for_vectors(count, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
    const V value = lanes == kLanes ? load(x + i) : load_part(x + i, lanes, x[i]);
    low = hn::Min(low, value);
    high = hn::Max(high, value);
    nans = hn::Or(nans, hn::IfThenElseZero(hn::IsNaN(value), value));
  });
  const bool any_nan = std::isnan(lane_sum(nans)) || std::isnan(range[0]);
  range[0] = any_nan ? NAN : -lane_max(hn::Neg(low));
  range[1] = any_nan ? NAN : lane_max(high);
}

// Highway's conversions are right for infinities and ties only where the CPU has its own.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)
#define OPSCOPE_HAS_FLOAT16 1
#else
#define OPSCOPE_HAS_FLOAT16 0
#endif

void widen_float16(const std::uint16_t* x, float* y, int64_t count) {
  int64_t i = 0;
#if OPSCOPE_HAS_FLOAT16
  const hn::Rebind<hwy::float16_t, D> halves;
  for (; i + kLanes <= count; i += kLanes)
    store(hn::PromoteTo(D(), hn::BitCast(halves, hn::LoadU(hn::Rebind<std::uint16_t, D>(), x + i))),
          y + i);
#endif
  for (; i < count; ++i) y[i] = float16_to_float(x[i]);
}

void narrow_float16(const float* x, std::uint16_t* y, int64_t count) {
  int64_t i = 0;
#if OPSCOPE_HAS_FLOAT16
  const hn::Rebind<std::uint16_t, D> bits;
  for (; i + kLanes <= count; i += kLanes)
    hn::StoreU(hn::BitCast(bits, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), load(x + i))), bits,
               y + i);
#endif
  for (; i < count; ++i) y[i] = to_float16(x[i]);
}
#undef OPSCOPE_HAS_FLOAT16

void widen_bfloat16(const std::uint16_t* x, float* y, int64_t count) {
  const hn::RebindToSigned<D> words;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto bits = hn::PromoteTo(words, hn::LoadU(hn::Rebind<std::uint16_t, D>(), x + i));
    store(hn::BitCast(D(), hn::ShiftLeft<16>(bits)), y + i);
  }
  for (; i < count; ++i) y[i] = bfloat16_to_float(x[i]);
}

void narrow_bfloat16(const float* x, std::uint16_t* y, int64_t count) {
  const hn::RebindToUnsigned<D> words;
  const hn::Rebind<std::uint16_t, D> halves;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const V value = load(x + i);
    const auto bits = hn::BitCast(
        words, hn::IfThenElse(hn::IsNaN(value), hn::CopySign(splat(NAN), value), value));
    const auto tie = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));  // To even.
    const auto high = hn::ShiftRight<16>(hn::Add(hn::Add(bits, tie), hn::Set(words, 0x7FFF)));
    hn::StoreU(hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<D>(), high)), halves, y + i);
  }
  for (; i < count; ++i) y[i] = to_bfloat16(x[i]);
}

}  // namespace

const IntegerKernels* integers_table() {
  static constexpr IntegerKernels kTable{
      kTileRows, kWidth,       multiply,      widen,          weigh_taps,     largest_of_taps,
      to_points, from_points,  scale_sums,    round_sums,     quantize,       dequantize,
      add,       extend_range, widen_float16, narrow_float16, widen_bfloat16, narrow_bfloat16};
  return &kTable;
}

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opscope {

HWY_EXPORT(integers_table);

const IntegerKernels& integer_kernels() { return *HWY_DYNAMIC_DISPATCH(integers_table)(); }

}  // namespace opscope
#endif
