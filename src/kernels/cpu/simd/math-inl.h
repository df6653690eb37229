// Float functions on vectors, right for every input, NaN and the infinities included. Highway's own
// Exp and Log are right only within their ranges, so they are guarded here.
//
// This header is read once for each target, so its guard toggles.
#if defined(OPSCOPE_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPSCOPE_SIMD_MATH_INL_H
#undef OPSCOPE_SIMD_MATH_INL_H
#else
#define OPSCOPE_SIMD_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/cpu/simd/simd.h"

// For the lambdas and the short loops of code whose vectors must stay in registers.
#define OPSCOPE_INLINE HWY_ATTR __attribute__((always_inline))
#define OPSCOPE_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
inline constexpr int64_t kLanes = hn::MaxLanes(D());

HWY_INLINE V splat(float value) { return hn::Set(D(), value); }
HWY_INLINE V load(const float* from) { return hn::LoadU(D(), from); }
HWY_INLINE void store(V value, float* to) { hn::StoreU(value, D(), to); }
HWY_INLINE float lane_sum(V value) { return hn::GetLane(hn::SumOfLanes(D(), value)); }
HWY_INLINE float lane_max(V value) { return hn::GetLane(hn::MaxOfLanes(D(), value)); }
HWY_INLINE V negated(V x) { return hn::Neg(x); }
HWY_INLINE V abs_of(V x) { return hn::Abs(x); }
HWY_INLINE V sqrt_of(V x) { return hn::Sqrt(x); }
HWY_INLINE V floor_of(V x) { return hn::Floor(x); }
HWY_INLINE V round_of(V x) { return hn::Round(x); }
HWY_INLINE V mul_add(V a, V b, V c) { return hn::MulAdd(a, b, c); }
HWY_INLINE V if_negative(V x, V yes, V no) { return hn::IfThenElse(hn::Lt(x, splat(0)), yes, no); }

/// The first `count` lanes from memory, and `fill` in the rest.
HWY_INLINE V load_part(const float* from, int64_t count, float fill = 0) {
#if HWY_MEM_OPS_MIGHT_FAULT && HWY_TARGET != HWY_AVX2  // Whose masked load is safe too.
  float lanes[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : fill;
  return load(lanes);
#else
  const auto mask = hn::FirstN(D(), count);
#if HWY_TARGET == HWY_AVX2
  const V values{_mm256_maskload_ps(from, _mm256_castps_si256(mask.raw))};
#else
  const V values = hn::MaskedLoad(mask, D(), from);
#endif
  return hn::IfThenElse(mask, values, splat(fill));
#endif
}

HWY_INLINE void store_part(V value, float* to, int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  float lanes[kLanes];
  store(value, lanes);
  const float* from = lanes;
  OPSCOPE_UNROLL for (int64_t piece = kLanes; piece > 0; piece /= 2) {  // Fixed sizes need no call.
    if ((count & piece) == 0) continue;
    std::memcpy(to, from, piece * sizeof(float));
    to += piece;
    from += piece;
  }
#else
  hn::BlendedStore(value, hn::FirstN(D(), count), D(), to);
#endif
}

// For a `count` that is mostly kLanes.
HWY_INLINE V load_floats(const float* from, int64_t count) {
  return count == kLanes ? load(from) : load_part(from, count);
}
HWY_INLINE void store_floats(V value, float* to, int64_t count) {
  count == kLanes ? store(value, to) : store_part(value, to, count);
}

/// A ByteCode as vectors. As the lowest bits of 2^23, a byte is that much larger a float.
struct LevelCode {
  HWY_INLINE explicit LevelCode(ByteCode code)
      : bits(hn::BitCast(D(), hn::Set(hn::RebindToSigned<D>(), 0x4B000000 | code.flip))),
        zero(splat(0x1p23F + static_cast<float>(code.zero))) {}

  V bits;
  V zero;
};

/// `count` levels, less their zero point.
HWY_INLINE V load_levels(const std::uint8_t* from, int64_t count, const LevelCode& code) {
  const hn::Rebind<std::uint8_t, D> bytes;
  const hn::RebindToSigned<D> words;
#if HWY_MEM_OPS_MIGHT_FAULT
  std::uint8_t rest[kLanes] = {};
  if (count < kLanes) from = static_cast<const std::uint8_t*>(std::memcpy(rest, from, count));
  const auto levels = hn::LoadU(bytes, from);
#else
  const auto levels = count == kLanes ? hn::LoadU(bytes, from)
                                      : hn::MaskedLoad(hn::FirstN(bytes, count), bytes, from);
#endif
  return hn::Sub(hn::Xor(hn::BitCast(D(), hn::PromoteTo(words, levels)), code.bits), code.zero);
}

// These keep NaN. x86's Max and Min give their second operand for it; other targets' need not.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
HWY_INLINE V at_least(V x, V low) { return hn::Max(low, x); }
HWY_INLINE V at_most(V x, V high) { return hn::Min(high, x); }
#else
HWY_INLINE V at_least(V x, V low) { return hn::IfThenElse(hn::Lt(x, low), low, x); }
HWY_INLINE V at_most(V x, V high) { return hn::IfThenElse(hn::Gt(x, high), high, x); }
#endif
HWY_INLINE V clip(V x, V low, V high) { return at_most(at_least(x, low), high); }

/// NaN if either is.
HWY_INLINE V larger(V a, V b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Or(hn::Max(b, a), hn::VecFromMask(D(), hn::IsNaN(b)));  // All ones is a NaN.
#else
  return hn::IfThenElse(hn::Or(hn::IsNaN(b), hn::Gt(b, a)), b, a);
#endif
}

/// Horner's rule, highest power first.
template <class... Rest>
HWY_INLINE V polynomial(V x, float first, Rest... rest) {
  V sum = splat(first);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// Adding this rounds to an integer n, and leaves the exponent of 2^n in the lowest bits.
inline constexpr float kExponentShifter = 0x1.8p23F + 127;
inline constexpr float kLogOfLeastNormal = -87.33F;

HWY_INLINE V power_of_two(V shifted) {
  return hn::BitCast(D(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), shifted)));
}

/// Two factors of exp(kSign * x), for |x| up to 87. The polynomial is a minimax fit, within 1e-7.
/// It takes half the instructions of Highway's Exp, which softmax and the activations can feel.
template <int kSign>
HWY_INLINE void exp_factors(V x, V& power, V& rest) {
  const V shifted = hn::MulAdd(x, splat(kSign * 1.44269504F), splat(kExponentShifter));
  const V n = hn::Sub(shifted, splat(kExponentShifter));
  const V r = hn::NegMulAdd(n, splat(kSign * 1.42860682e-6F),
                            hn::NegMulAdd(n, splat(kSign * 0.693145752F), x));
  power = power_of_two(shifted);
  rest = polynomial(r, kSign * 0.00829030624F, 0.0418979759F, kSign * 0.166676366F, 0.499991492F,
                    kSign * 0.999999707F, 1.F);
}

/// exp(x) for x <= 0 or NaN, within 3e-7 of its value, and 0 where that would be subnormal.
HWY_INLINE V exp_nonpositive(V x) {
  V power;
  V rest;
  exp_factors<1>(x, power, rest);
  return hn::IfThenZeroElse(hn::Lt(x, splat(kLogOfLeastNormal)), hn::Mul(rest, power));
}

HWY_INLINE V exp_of(V x) {
  // In float32, it is 0 below the first bound and infinite above the second.
  const V inside = hn::IfThenZeroElse(hn::IsNaN(x), clip(x, splat(-104), splat(89)));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(D(), inside));
}

HWY_INLINE V log_of(V x) {
  const auto inside = hn::And(hn::Gt(x, splat(0)), hn::Lt(x, splat(INFINITY)));
  V outside = if_negative(x, splat(NAN), x);
  outside = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-INFINITY), outside);
  return hn::IfThenElse(inside, hn::Log(D(), hn::IfThenElse(inside, x, splat(1))), outside);
}

HWY_INLINE V tanh_of(V x) {
  // Near zero the Taylor series keeps the relative error small, which 1 - e would not.
  const V series = polynomial(hn::Mul(x, x), 21844.F / 6081075, -1382.F / 155925, 62.F / 2835,
                              -17.F / 315, 2.F / 15, -1.F / 3, 1.F);
  const V e = exp_nonpositive(hn::Mul(hn::Abs(x), splat(-2)));
  const V far = hn::CopySign(hn::Div(hn::Sub(splat(1), e), hn::Add(splat(1), e)), x);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.5F)), hn::Mul(x, series), far);
}

/// Highway's sine and cosine reduce their argument in float32, so larger ones go to the C library.
template <bool kSine>
HWY_INLINE V wave(V x) {
  const auto is_near = hn::Le(hn::Abs(x), splat(HWY_NATIVE_FMA ? 39000 : 100));
  const V near = hn::IfThenElseZero(is_near, x);
  const V result = kSine ? hn::Sin(D(), near) : hn::Cos(D(), near);
  if (hn::AllTrue(D(), is_near)) return result;
  float lanes[kLanes];
  store(x, lanes);
  for (float& lane : lanes) lane = kSine ? std::sin(lane) : std::cos(lane);
  return hn::IfThenElse(is_near, result, load(lanes));
}
HWY_INLINE V sin_of(V x) { return wave<true>(x); }
HWY_INLINE V cos_of(V x) { return wave<false>(x); }

HWY_INLINE V expm1_of(V x) {
  const auto is_small = hn::Lt(x, splat(80));
  const V small = hn::Expm1(D(), hn::IfThenElseZero(is_small, hn::Max(x, splat(-80))));
  return hn::AllTrue(D(), is_small) ? small : hn::IfThenElse(is_small, small, exp_of(x));
}

HWY_INLINE V softplus_of(V x) {
  const V tail = exp_nonpositive(hn::Neg(hn::Abs(hn::IfThenZeroElse(hn::IsNaN(x), x))));
  return hn::Add(if_negative(x, splat(0), x), hn::Log1p(D(), tail));
}

HWY_INLINE V sigmoid(V x) {
  V power;
  V rest;
  exp_factors<-1>(at_most(x, splat(20)), power, rest);  // From there on it is 1.
  return hn::IfThenZeroElse(hn::Lt(x, splat(kLogOfLeastNormal)),
                            hn::Div(splat(1), hn::MulAdd(rest, power, splat(1))));
}

/// erfc(x) for x >= 0 or NaN, within 1.5e-7: Abramowitz and Stegun's formula 7.1.26.
HWY_INLINE V erfc_nonnegative(V x) {
  const V t = hn::Div(splat(1), hn::MulAdd(x, splat(0.3275911F), splat(1)));
  const V sum =
      polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
  return hn::Mul(hn::Mul(sum, t), exp_nonpositive(hn::Mul(hn::Neg(x), x)));
}

HWY_INLINE V erf_of(V x) {
  // Near zero the Taylor series keeps the relative error small, which 1 - erfc would not.
  const V series =
      polynomial(hn::Mul(x, x), -1.F / 1320, 1.F / 216, -1.F / 42, 0.1F, -1.F / 3, 1.F);
  const V near = hn::Mul(hn::Mul(x, splat(1.12837917F)), series);
  const V far = hn::CopySign(hn::Sub(splat(1), erfc_nonnegative(hn::Abs(x))), x);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.5F)), near, far);
}

HWY_INLINE V hard_swish(V x) {
  return hn::Mul(x, clip(polynomial(x, 1.F / 6, 0.5F), splat(0), splat(1)));
}

/// The normal distribution's tail beyond |x| is 2 to the power of a polynomial, which needs no
/// division. Both polynomials are minimax fits; the first is weighted for the result's error.
HWY_INLINE V gelu(V x) {
  V log = polynomial(hn::Abs(x), -2.33494701e-6F, 3.3737792e-5F, -0.000161293718F, -0.000191703831F,
                     0.00712686553F, -0.0525336134F, -0.459198281F, -1.15110604F, -1.F);
  log = at_least(log, splat(-127));  // Whose power is 0.
  const V shifted = hn::Add(log, splat(kExponentShifter));
  const V fraction = hn::Sub(log, hn::Sub(shifted, splat(kExponentShifter)));
  const V tail =
      hn::Mul(power_of_two(shifted), polynomial(fraction, 0.00132647273F, 0.00967151277F,
                                                0.0555073374F, 0.240222421F, 0.693146978F, 1.F));
  return hn::Mul(x, if_negative(x, tail, hn::Sub(splat(1), tail)));
}

/// 0.5 (1 + tanh(u)) is sigmoid(2u).
HWY_INLINE V gelu_tanh(V x) {
  constexpr float kTwiceScale = 1.59576912F;  // 2 sqrt(2 / pi)
  return hn::Mul(
      x, sigmoid(hn::Mul(x, polynomial(hn::Mul(x, x), kTwiceScale * 0.044715F, kTwiceScale))));
}

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
