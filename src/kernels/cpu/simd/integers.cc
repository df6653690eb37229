// Passes over 8-bit and 16-bit tensors. Their products are in bytes.cc.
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

/// Calls `work(i, count)` for each vector's worth. `count` is the constant kLanes but at the end.
template <class Work>
HWY_INLINE void for_vectors(int64_t count, const Work& work) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) work(i, kLanes);
  if (i < count) work(i, count - i);
}

/// NaN becomes `low`.
HWY_INLINE V bounded(V value, V low, V high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Min(hn::Max(value, low), high);  // Max gives its second operand for NaN.
#else
  return hn::Min(hn::IfThenElse(hn::Gt(value, low), value, low), high);
#endif
}

HWY_INLINE void store_low_bytes(VI levels, Byte* to, int64_t count) {
#if HWY_TARGET == HWY_AVX3
  if (count == kLanes)
    return _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                            _mm512_maskz_cvtepi32_epi8(0xFFFF, levels.raw));
  _mm512_mask_cvtepi32_storeu_epi8(to, static_cast<__mmask16>((1U << count) - 1), levels.raw);
#else
  const auto bytes = hn::TruncateTo(DB(), hn::BitCast(hn::RebindToUnsigned<D>(), levels));
  if (count == kLanes) return hn::StoreU(bytes, DB(), to);
  Byte rest[kLanes];
  hn::StoreU(bytes, DB(), rest);
  std::memcpy(to, rest, count);
#endif
}

HWY_INLINE void store_levels(V value, ByteCode code, Byte* to, int64_t count) {
  // Adding this leaves the rounded value in the lowest bits. To flip a byte's top bit is to add it.
  store_low_bytes(hn::Add(hn::BitCast(DI(), hn::Add(value, splat(0x1.8p23F))),
                          hn::Set(DI(), code.zero + code.flip)),
                  to, count);
}

/// Stores `values(i, lanes)`, rounded to even. They and their bounds count from the zero point.
template <class Values>
HWY_INLINE void round_each(int64_t count, V low, V high, ByteCode code, Byte* y,
                           const Values& values) {
  int64_t i = 0;
#if HWY_TARGET == HWY_AVX2  // It has no narrowing store, and packs several vectors as fast as one.
  const __m256i zero = _mm256_set1_epi16(static_cast<std::int16_t>(code.zero));
  const auto shorts = [&](int64_t at) OPSCOPE_INLINE {
    const __m256i first = _mm256_cvtps_epi32(bounded(values(at, kLanes), low, high).raw);
    const __m256i second = _mm256_cvtps_epi32(bounded(values(at + kLanes, kLanes), low, high).raw);
    return _mm256_add_epi16(_mm256_packs_epi32(first, second), zero);
  };
  const auto bytes = [&](__m256i first, __m256i second) OPSCOPE_INLINE {
    const __m256i mixed = _mm256_xor_si256(_mm256_packus_epi16(first, second),
                                           _mm256_set1_epi8(static_cast<char>(code.flip)));
    return _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  };
  for (; i + 4 * kLanes <= count; i += 4 * kLanes)
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(y + i),
                        bytes(shorts(i), shorts(i + 2 * kLanes)));
  if (i + 2 * kLanes <= count) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(y + i),
                     _mm256_castsi256_si128(bytes(shorts(i), zero)));
    i += 2 * kLanes;
  }
#endif
  for_vectors(count - i, [&](int64_t at, int64_t lanes) OPSCOPE_INLINE {
    store_levels(bounded(values(i + at, lanes), low, high), code, y + i + at, lanes);
  });
}

HWY_INLINE V level(int value, ByteCode code) {
  return splat(static_cast<float>(value - code.zero));
}

/// Calls `work(bytes, from, to, i)` for vectors of the widest kind that the runs hold. A run's last
/// vector overlaps the one before it.
template <int64_t kMost, class Work>
HWY_INLINE void for_runs(const Runs& given, const Work& work) {
  const hn::CappedTag<Byte, kMost> bytes;
  constexpr int64_t kStep = hn::MaxLanes(bytes);
  if constexpr (kStep > 1) {
    if (given.length < kStep) return for_runs<kStep == 4 ? 1 : kStep / 2>(given, work);
  }
  const Runs runs = given;  // A copy, which stores of bytes cannot be taken to change.
  for (int64_t run = 0; run < runs.count; ++run) {
    const Byte* from = runs.x + run * runs.x_step;
    std::byte* to = runs.y + run * runs.y_step;
    for (int64_t i = 0; i < runs.length - kStep; i += kStep) work(bytes, from, to, i);
    work(bytes, from, to, runs.length - kStep);
  }
}

void widen(const Runs& runs, ByteCode code) {
  for_runs<kLanes == 1 ? 1 : 2 * kLanes>(
      runs, [code](auto bytes, const Byte* from, std::byte* to, int64_t i) OPSCOPE_INLINE {
        const hn::Rebind<std::int16_t, decltype(bytes)> shorts;
        const auto levels = hn::Xor(hn::PromoteTo(shorts, hn::LoadU(bytes, from + i)),
                                    hn::Set(shorts, static_cast<std::int16_t>(code.flip)));
        hn::StoreU(hn::Sub(levels, hn::Set(shorts, static_cast<std::int16_t>(code.zero))), shorts,
                   reinterpret_cast<std::int16_t*>(to) + i);
      });
}

void flip_runs(const Runs& runs, int flip) {
  for_runs<64>(runs, [flip](auto bytes, const Byte* from, std::byte* to, int64_t i) OPSCOPE_INLINE {
    hn::StoreU(hn::Xor(hn::LoadU(bytes, from + i), hn::Set(bytes, static_cast<Byte>(flip))), bytes,
               reinterpret_cast<Byte*>(to) + i);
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

void sum_levels(const Byte* x, int64_t rows, ByteCode code, float* sums, int64_t channels) {
  const LevelCode levels(code);
  std::memset(sums, 0, channels * sizeof(float));
  const auto add = [&](int together) OPSCOPE_INLINE {
    for (; rows >= together; rows -= together, x += together * channels) {
      for_vectors(channels, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
        V sum = load_levels(x + i, lanes, levels);
        OPSCOPE_UNROLL for (int r = 1; r < together; ++r) sum =
            hn::Add(sum, load_levels(x + r * channels + i, lanes, levels));
        store_floats(hn::Add(sum, load_floats(sums + i, lanes)), sums + i, lanes);
      });
    }
  };
  add(8);
  add(1);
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
  return hn::MulAdd(hn::ConvertTo(D(), sum), load(rows.scale + i), load(rows.bias + i));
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
    round_each(rows.columns, splat(low), splat(high), code, y,
               [&](int64_t i, int64_t) OPSCOPE_INLINE { return scaled(rows, row, i); });
  }
}

/// Multiplies in Q31 with ties upward, and then shifts right with ties away from 0. The second
/// rounding's half is added with the first's.
class FixedPoint {
 public:
  HWY_INLINE FixedPoint(VI multipliers, VI shifts)
      : multipliers_(multipliers),
        odd_multipliers_(odd_lanes(multipliers)),
        shifts_(shifts),
        rounds_(hn::VecFromMask(DI(), hn::Gt(shifts, hn::Zero(DI())))),
        halves_(hn::BitCast(DI(), hn::ShiftRight<1>(hn::BitCast(hn::RebindToUnsigned<D>(),
                                                                hn::Set(DI(), 1) << shifts)))) {}

  HWY_INLINE VI times(VI x) const {
    return hn::Add(high_product(x), hn::And(hn::ShiftRight<31>(x), rounds_)) >> shifts_;
  }

  HWY_INLINE bool always_shifts() const { return hn::AllTrue(DI(), hn::MaskFromVec(rounds_)); }

  /// The same of x + bias, in fewer steps, if it `always_shifts`. Negative ties go upward.
  HWY_INLINE VI positive_times(VI x, VI bias) const {
#if HWY_TARGET == HWY_SCALAR
    return times(hn::Add(x, bias));
#else
    const auto upper_halves = [&](VI sums, VI biases, VI multipliers, VI halves) OPSCOPE_INLINE {
      return hn::BitCast(DI(), hn::Add(hn::BitCast(Wide(), hn::MulEven(sums, multipliers)),
                                       even_products(biases, multipliers, halves)));
    };
    const VI even = upper_halves(x, bias, multipliers_, halves_);
    const VI odd =
        upper_halves(odd_lanes(x), odd_lanes(bias), odd_multipliers_, odd_lanes(halves_));
#if HWY_TARGET == HWY_AVX3
    const VI both{_mm512_mask_shuffle_epi32(odd.raw, 0x5555, even.raw, _MM_PERM_CDAB)};
#else
    const VI both = hn::OddEven(odd, odd_lanes(even));
#endif
    return both >> hn::Add(shifts_, rounds_);
#endif
  }

 private:
#if HWY_TARGET == HWY_SCALAR
  static VI odd_lanes(VI x) { return x; }
  VI high_product(VI x) const {
    const int64_t product = (int64_t{x.raw} * odd_multipliers_.raw + (1 << 30)) >> 31;
    return hn::Set(DI(), static_cast<std::int32_t>(product + halves_.raw));
  }
#else
  using Wide = hn::Repartition<std::uint64_t, D>;

  static HWY_INLINE VI odd_lanes(VI x) { return hn::Shuffle2301(x); }

  /// The compiler takes the halves' part out of loops.
  static HWY_INLINE hn::Vec<Wide> even_products(VI x, VI multipliers, VI halves) {
    const auto both = hn::Add(hn::BitCast(Wide(), hn::MulEven(halves, hn::Set(DI(), 1 << 30))),
                              hn::Set(Wide(), 1 << 29));
    return hn::Add(hn::BitCast(Wide(), hn::MulEven(x, multipliers)), hn::Add(both, both));
  }

  HWY_INLINE VI high_product(VI x) const {
    const auto even = even_products(x, multipliers_, halves_);
    const auto odd = even_products(odd_lanes(x), odd_multipliers_, odd_lanes(halves_));
    return hn::OddEven(hn::BitCast(DI(), hn::Add(odd, odd)),
                       hn::BitCast(DI(), hn::ShiftRight<31>(even)));
  }
#endif

  [[maybe_unused]] VI multipliers_;
  VI odd_multipliers_;
  VI shifts_;
  VI rounds_;
  VI halves_;
};

/// Clamps and stores `levels(row)`, which count from the zero point, for `lanes` columns.
template <class Values>
HWY_INLINE void store_rows(const FixedPointRows& rows, Byte* y, int64_t lanes,
                           const Values& levels) {
  int64_t row = 0;
#if HWY_TARGET == HWY_AVX3  // Four rows are packed into one vector, and clamped there.
  const __m512i order = _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0);
  const auto shorts = [&](int64_t first) OPSCOPE_INLINE {
    return _mm512_subs_epi16(_mm512_packs_epi32(levels(first).raw, levels(first + 1).raw),
                             _mm512_set1_epi16(static_cast<std::int16_t>(rows.low)));
  };
  const std::uint64_t mask = (1U << lanes) - 1;
  for (; row + 4 <= rows.rows; row += 4, y += 4 * rows.y_stride) {
    __m512i bytes = _mm512_packus_epi16(shorts(row), shorts(row + 2));
    bytes = _mm512_min_epu8(bytes, _mm512_set1_epi8(static_cast<char>(rows.high - rows.low)));
    bytes = _mm512_add_epi8(bytes, _mm512_set1_epi8(static_cast<char>(rows.low + rows.zero)));
    bytes = _mm512_maskz_permutexvar_epi32(0xFFFF, order, bytes);
    const auto put = [&](int k, __m128i part) OPSCOPE_INLINE {
      Byte* to = y + k * rows.y_stride;
      lanes == kLanes ? _mm_storeu_si128(reinterpret_cast<__m128i*>(to), part)
                      : _mm_mask_storeu_epi8(to, mask, part);
    };
    put(0, _mm512_maskz_extracti32x4_epi32(0xF, bytes, 0));
    put(1, _mm512_maskz_extracti32x4_epi32(0xF, bytes, 1));
    put(2, _mm512_maskz_extracti32x4_epi32(0xF, bytes, 2));
    put(3, _mm512_maskz_extracti32x4_epi32(0xF, bytes, 3));
  }
#endif
  for (; row < rows.rows; ++row, y += rows.y_stride) {
    const VI inside =
        hn::Min(hn::Max(levels(row), hn::Set(DI(), rows.low)), hn::Set(DI(), rows.high));
    store_low_bytes(hn::Add(inside, hn::Set(DI(), rows.zero)), y, lanes);
  }
}

HWY_INLINE bool is_clear_of_ties(V value, float sure_within) {
  const V whole = hn::Sub(hn::Add(value, splat(0x1.8p23F)), splat(0x1.8p23F));
  return HWY_LIKELY(hn::AllTrue(D(), hn::Lt(hn::AbsDiff(value, whole), splat(sure_within))));
}

/// A product in float32 gives the level of one in float64, except beside a tie.
void rescale_by_factors(const FixedPointRows& given, Byte* y) {
  const FixedPointRows rows = given;
  const V low = splat(static_cast<float>(rows.low));
  const V high = splat(static_cast<float>(rows.high));
  for (int64_t row = 0; row < rows.rows; ++row, y += rows.y_stride) {
    for_vectors(rows.columns, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
      const VI sums = hn::Add(hn::LoadU(DI(), rows.sums + row * rows.sums_stride + i),
                              hn::LoadU(DI(), rows.bias + i));
      const V near =
          bounded(hn::Mul(hn::ConvertTo(D(), sums), load(rows.near_factors + i)), low, high);
      if (is_clear_of_ties(near, 0.5F - 0x1p-14F))
        return store_levels(near, {0, rows.zero}, y + i, lanes);
      std::int32_t each[kLanes];
      hn::StoreU(sums, DI(), each);
      for (int64_t j = 0; j < lanes; ++j) {
        const auto level = static_cast<int64_t>(std::round(each[j] * rows.factors[i + j]));
        y[i + j] = static_cast<Byte>(HWY_MIN(HWY_MAX(level, rows.low), rows.high) + rows.zero);
      }
    });
  }
}

void rescale_sums(const FixedPointRows& given, Byte* y) {
  if (given.factors) return rescale_by_factors(given, y);
  const FixedPointRows rows = given;  // A copy, which stores of bytes cannot be taken to change.
  for_vectors(rows.columns, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
    const FixedPoint scale(hn::LoadU(DI(), rows.multipliers + i), hn::LoadU(DI(), rows.shifts + i));
    const VI bias = hn::LoadU(DI(), rows.bias + i);
    const auto sums = [&](int64_t row) OPSCOPE_INLINE {
      return hn::LoadU(DI(), rows.sums + row * rows.sums_stride + i);
    };
    if (rows.low >= 0 && scale.always_shifts()) {
      store_rows(rows, y + i, lanes,
                 [&](int64_t row) OPSCOPE_INLINE { return scale.positive_times(sums(row), bias); });
    } else {
      store_rows(rows, y + i, lanes,
                 [&](int64_t row) OPSCOPE_INLINE { return scale.times(hn::Add(sums(row), bias)); });
    }
  });
}

void rescale_pair(const FixedPointPair& given, const Byte* a, const Byte* b, Byte* y,
                  int64_t count) {
  const FixedPointPair pair = given;
  const auto scale = [&](int i) OPSCOPE_INLINE {
    return FixedPoint(hn::Set(DI(), pair.multipliers[i]), hn::Set(DI(), pair.shifts[i]));
  };
  const FixedPoint first = scale(0);
  const FixedPoint second = scale(1);
  const FixedPoint last = scale(2);
  const auto steps = [&](const Byte* x, int64_t lanes, int input) OPSCOPE_INLINE {
    Byte rest[kLanes] = {};
    if (lanes < kLanes) x = static_cast<const Byte*>(std::memcpy(rest, x, lanes));
    const VI levels = hn::Xor(hn::PromoteTo(DI(), hn::LoadU(DB(), x)), hn::Set(DI(), pair.flip));
    return hn::ShiftLeftSame(hn::Sub(levels, hn::Set(DI(), pair.zeros[input])), pair.left_shift);
  };
  const std::array codes{LevelCode({pair.flip, pair.zeros[0]}),
                         LevelCode({pair.flip, pair.zeros[1]})};
  for_vectors(count, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
    if (pair.adds) {
      const V real =
          hn::MulAdd(load_levels(a + i, lanes, codes[0]), splat(pair.ratios[0]),
                     hn::Mul(load_levels(b + i, lanes, codes[1]), splat(pair.ratios[1])));
      const V inside =
          bounded(real, splat(static_cast<float>(pair.low)), splat(static_cast<float>(pair.high)));
      if (is_clear_of_ties(inside, pair.sure_within))
        return store_levels(inside, {0, pair.zeros[2]}, y + i, lanes);
    }
    const VI left = steps(a + i, lanes, 0);
    const VI right = steps(b + i, lanes, 1);
    const VI value = last.times(pair.adds ? hn::Add(first.times(left), second.times(right))
                                          : hn::Mul(left, right));
    const VI level = hn::Min(hn::Max(value, hn::Set(DI(), pair.low)), hn::Set(DI(), pair.high));
    store_low_bytes(hn::Add(level, hn::Set(DI(), pair.zeros[2])), y + i, lanes);
  });
}

/// Quantizes `values(i, lanes)`. Division is slow, and a product with the reciprocal that is then
/// corrected by its remainder has the same bits (Markstein), if nothing overflows on the way.
template <class Values>
HWY_INLINE void quantize_each(int64_t count, ByteCode code, Byte* y, const Values& values) {
  const V low = level(0, code);
  const V high = level(255, code);
  const V scale = splat(code.scale);
  if (!HWY_NATIVE_FMA || !(code.scale > 1e-20F && code.scale < 1e20F)) {
    return round_each(count, low, high, code, y, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
      return hn::Div(values(i, lanes), scale);
    });
  }
  const V inverse = splat(1 / code.scale);
  const V most = splat(512 * code.scale);
  round_each(count, low, high, code, y, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
    // NaN stays, and what overflows downwards becomes NaN. Either gives `low`.
    const V value = at_most(values(i, lanes), most);
    const V near = hn::Mul(value, inverse);
    return hn::MulAdd(hn::NegMulAdd(near, scale, value), inverse, near);
  });
}

void quantize(const float* x, ByteCode code, Byte* y, int64_t count) {
  quantize_each(count, code, y,
                [x](int64_t i, int64_t lanes) OPSCOPE_INLINE { return load_floats(x + i, lanes); });
}

void dequantize(const Byte* x, ByteCode code, float* y, int64_t count) {
  const LevelCode levels(code);
  for_vectors(count, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
    store_floats(hn::Mul(load_levels(x + i, lanes, levels), splat(code.scale)), y + i, lanes);
  });
}

void combine(Binary function, Levels a, Levels b, Byte* y, ByteCode code, int64_t count) {
  if (function == Binary::kSub) b.code.scale = -b.code.scale;
  const auto reader = [](Levels x) OPSCOPE_INLINE {
    const V first = splat(static_cast<float>((*x.data ^ x.code.flip) - x.code.zero) * x.code.scale);
    return [x, first, levels = LevelCode(x.code), scale = splat(x.code.scale)](
               int64_t i, int64_t lanes) OPSCOPE_INLINE {
      return x.step == 0 ? first : hn::Mul(load_levels(x.data + i, lanes, levels), scale);
    };
  };
  const auto read_a = reader(a);
  const auto read_b = reader(b);
  quantize_each(count, code, y, [&](int64_t i, int64_t lanes) OPSCOPE_INLINE {
    const V left = read_a(i, lanes);
    const V right = read_b(i, lanes);
    return function == Binary::kMul ? hn::Mul(left, right) : hn::Add(left, right);
  });
}

#if HWY_TARGET != HWY_SCALAR
/// A shuffle looks up the low four bits, and each higher one chooses between two halves.
template <int kBit, class Bytes>
HWY_INLINE Bytes entries(const Byte* table, Bytes x, Bytes low) {
  const hn::ScalableTag<Byte> bytes;
  if constexpr (kBit < 16) {
    return hn::TableLookupBytes(hn::LoadDup128(bytes, table), low);
  } else {
    return hn::IfThenElse(hn::TestBit(x, hn::Set(bytes, kBit)),
                          entries<kBit / 2>(table + kBit, x, low),
                          entries<kBit / 2>(table, x, low));
  }
}
#endif

void look_up(const Byte* table, const Byte* x, Byte* y, int64_t count) {
  int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<Byte> bytes;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    const auto levels = hn::LoadU(bytes, x + i);
    hn::StoreU(entries<128>(table, levels, hn::And(levels, hn::Set(bytes, 15))), bytes, y + i);
  }
#endif
  for (; i < count; ++i) y[i] = table[x[i]];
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
      widen,         flip_runs,      largest_of_taps, sum_levels,     to_points,
      from_points,   scale_sums,     round_sums,      rescale_sums,   rescale_pair,
      quantize,      dequantize,     combine,         look_up,        extend_range,
      widen_float16, narrow_float16, widen_bfloat16,  narrow_bfloat16};
  return &kTable;
}

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/cpu/simd/dispatch.h"

namespace opscope {

HWY_EXPORT(integers_table);

const IntegerKernels& integer_kernels() { return *OPSCOPE_DISPATCH(integers_table)(); }

}  // namespace opscope
#endif
