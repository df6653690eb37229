// Storing one vector of a convolution's or a pool's channels.
//
// This header is read once for each target, so its guard toggles.
#if defined(OPSCOPE_SIMD_PIXELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPSCOPE_SIMD_PIXELS_INL_H
#undef OPSCOPE_SIMD_PIXELS_INL_H
#else
#define OPSCOPE_SIMD_PIXELS_INL_H
#endif

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {

/// The channels from `first` on: a whole vector of them, or the `count` that are left.
template <bool kWhole>
struct Channels {
  int64_t first;
  int64_t count;

  HWY_INLINE V get(const float* pixel) const {
    return kWhole ? load(pixel + first) : load_part(pixel + first, count);
  }
  HWY_INLINE void put(V value, float* pixel) const {
    kWhole ? store(value, pixel + first) : store_part(value, pixel + first, count);
  }
};

template <class Work>
HWY_INLINE void for_channels(int64_t count, const Work& work) {
  int64_t c = 0;
  for (; c + kLanes <= count; c += kLanes) work(Channels<true>{c, kLanes});
  if (c < count) work(Channels<false>{c, count - c});
}

/// Adds the residual, clips and stores. Any other activation is left to `activate`.
class PixelWriter {
 public:
  HWY_INLINE explicit PixelWriter(const PixelOutput& output)
      : out_(output),
        low_(output.activation.kind == Unary::kClip ? output.activation.alpha : -INFINITY),
        high_(output.activation.kind == Unary::kClip ? output.activation.beta : INFINITY) {}

  template <class Lanes>
  HWY_INLINE V bias(Lanes lanes) const {
    return out_.bias ? lanes.get(out_.bias) : splat(0);
  }

  template <class Lanes>
  HWY_INLINE void put(Lanes lanes, V value, int64_t at) const {
    if (out_.residual) value = hn::Add(value, lanes.get(out_.residual + at));
    lanes.put(clip(value, splat(low_), splat(high_)), out_.y + at);
  }

  HWY_INLINE void activate(int64_t at, int64_t count) const {
    if (out_.activation.kind == Unary::kClip || out_.activation.kind == Unary::kIdentity) return;
    row_kernels().unary(out_.activation, out_.y + at, out_.y + at, count);
  }

 private:
  PixelOutput out_;
  float low_;
  float high_;
};

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
