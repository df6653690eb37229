// Include before any Highway header. The kernels keep vectors in arrays, which rules out the
// scalable targets; the other two left out here would only add build time.
#pragma once

#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
