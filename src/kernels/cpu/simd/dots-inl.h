// Dot products of bytes. Debian's Highway has none, so the instructions are named here.
//
// This header is read once for each target, so its guard toggles.
#if defined(OPSCOPE_SIMD_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPSCOPE_SIMD_DOTS_INL_H
#undef OPSCOPE_SIMD_DOTS_INL_H
#else
#define OPSCOPE_SIMD_DOTS_INL_H
#endif

#include "kernels/cpu/simd/math-inl.h"
#include "runtime/isa.h"

#undef OPSCOPE_HAS_QUADS
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || \
    (HWY_ARCH_ARM_A64 && HWY_TARGET < HWY_EMU128)
#define OPSCOPE_HAS_QUADS
#endif

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {

using DI = hn::RebindToSigned<D>;
using VI = hn::Vec<DI>;

/// Any of these gives this target a native dot product.
inline constexpr IsaSet kDots =
    HWY_TARGET == HWY_AVX3 ? isa::kAvx512Vnni : isa::kAvxVnni | isa::kNeonDot;

/// What makes the first factor's unsigned bytes what the instruction takes.
[[maybe_unused]] inline constexpr int kFlip = HWY_ARCH_X86 ? 0 : 0x80;

/// Quads by one instruction, by two halves of 16 bits, or by plain arithmetic; or else pairs.
enum class Dot { kNative, kHalves, kSimulated, kPairs };

template <class T>
HWY_INLINE VI load_words(const T* from) {
  return hn::LoadU(DI(), reinterpret_cast<const std::int32_t*>(from));
}

template <int kByte>
HWY_INLINE VI simulated_product(VI a, VI b) {
  const auto signed_byte = [](VI quads) HWY_ATTR {
    return hn::ShiftRight<24>(hn::ShiftLeft<24 - 8 * kByte>(quads));
  };
  return hn::Mul(hn::And(signed_byte(a), hn::Set(DI(), kFlip ? -1 : 0xFF)), signed_byte(b));
}

// Naming the instructions also keeps the sums in their registers, where GCC would spill products.
template <Dot kDot>
HWY_INLINE void add_products(VI& sum, VI a, VI b, [[maybe_unused]] VI ones) {
  if constexpr (kDot == Dot::kSimulated) {
    sum = hn::Add(hn::Add(sum, hn::Add(simulated_product<0>(a, b), simulated_product<1>(a, b))),
                  hn::Add(simulated_product<2>(a, b), simulated_product<3>(a, b)));
    return;
  }
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  auto raw = sum.raw;
  [[maybe_unused]] decltype(raw) products;
  if constexpr (kDot == Dot::kPairs) {
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(raw), "=&v"(products)
                 : "v"(a.raw), "v"(b.raw));
  } else if constexpr (kDot == Dot::kHalves) {
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(raw), "=&v"(products)
                 : "v"(a.raw), "v"(b.raw), "vm"(ones.raw));
  } else if constexpr (HWY_TARGET == HWY_AVX3) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(a.raw), "x"(b.raw));
  }
  sum = VI{raw};
#elif HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  const auto low = [](VI pairs) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(pairs)); };
  sum = hn::Add(hn::Add(sum, hn::Mul(low(a), low(b))),
                hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b)));
#else
#if HWY_ARCH_ARM_A64
  if constexpr (kDot == Dot::kNative) {
    auto raw = sum.raw;
    asm volatile(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
                 : "+w"(raw)
                 : "w"(a.raw), "w"(b.raw));
    sum = VI{raw};
    return;
  }
#endif
  const hn::Repartition<std::int16_t, DI> halves;
  VI second = hn::Zero(DI());
  const VI first = hn::ReorderWidenMulAccumulate(DI(), hn::BitCast(halves, a),
                                                 hn::BitCast(halves, b), hn::Zero(DI()), second);
  sum = hn::Add(sum, hn::RearrangeToOddPlusEven(first, second));
#endif
}

HWY_INLINE VI repeated_word(const std::uint8_t* from) {
  float word = 0;  // A float's broadcast is a plain load.
  std::memcpy(&word, from, sizeof(word));
  return hn::BitCast(DI(), splat(word));
}

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
