#pragma once

#include "kernels/cpu/simd/simd.h"

namespace opscope {

/// Turns the first pairs of a head by a token's angles, and keeps the rest.
struct Rotation {
  int64_t size = 0;
  int64_t pairs = 0;
  bool interleaved = false;  ///< Neighbours are a pair, rather than one element of each half.
  const CacheKernels* kernels = &cache_kernels();

  void apply(const float* x, const float* cos, const float* sin, float* y) const;
};

}  // namespace opscope
