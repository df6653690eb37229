// Include before any Highway header. The kernels keep vectors in arrays, which rules out the
// scalable targets. They choose VNNI and BF16 themselves within HWY_AVX3, so the variants of that
// which each Highway adds would pass those by. Bit 29 is HWY_NEON_WITHOUT_AES, where there is one.
#pragma once

#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | (1LL << 29) | HWY_EMU128 | HWY_SCALAR))

// In newer Highways, HWY_EMU128 divides a float by zero to zero. This leaves HWY_SCALAR.
#define HWY_BROKEN_EMU128 1

#ifdef __aarch64__
#define HWY_COMPILE_ALL_ATTAINABLE  // NEON is the baseline, and `--max-isa scalar` lies below that.
#endif
