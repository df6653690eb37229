// Loops that do nothing but arithmetic, or nothing but reading.
#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/peak.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {
namespace {

constexpr int kChains = 12;  // Enough to hide the latency of two FMA units.

float multiply_add(int64_t turns) {
  const hn::ScalableTag<float> tag;
  V chains[kChains];
  float seed = 0;
  OPSCOPE_UNROLL for (V& chain : chains) chain = hn::Set(tag, ++seed);
  const V factor = hn::Set(tag, 1 / static_cast<float>(turns + 1));
  for (int64_t turn = 0; turn < turns; ++turn) {
    OPSCOPE_UNROLL for (int i = 0; i < kChains; ++i) chains[i] =
        hn::MulAdd(chains[i], factor, factor);
  }
  V sum = hn::Zero(tag);
  OPSCOPE_UNROLL for (const V& chain : chains) sum = hn::Add(sum, chain);
  return hn::GetLane(sum);
}

float read(const float* x, int64_t count) {
  const hn::ScalableTag<float> tag;
  const int64_t lanes = hn::Lanes(tag);
  V even = hn::Zero(tag);
  V odd = hn::Zero(tag);
  for (const float* end = x + count; x < end; x += 4 * lanes) {
    even = hn::Or(even, hn::Or(hn::LoadU(tag, x), hn::LoadU(tag, x + lanes)));
    odd = hn::Or(odd, hn::Or(hn::LoadU(tag, x + 2 * lanes), hn::LoadU(tag, x + 3 * lanes)));
  }
  const V sum = hn::Or(even, odd);
  return hn::GetLane(sum);
}

}  // namespace

const PeakKernels& peak() {
  static const PeakKernels kernels{
      static_cast<int64_t>(2 * kChains * hn::Lanes(hn::ScalableTag<float>())), multiply_add, read};
  return kernels;
}

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/cpu/simd/dispatch.h"

namespace opscope {

HWY_EXPORT(peak);

const PeakKernels& peak_kernels() { return OPSCOPE_DISPATCH(peak)(); }

}  // namespace opscope
#endif
