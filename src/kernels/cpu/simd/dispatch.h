// Highway's choice of target, within the calling thread's cap.
#pragma once

#include <hwy/highway.h>

#include <algorithm>
#include <bit>

#include "runtime/isa.h"

/// As HWY_DYNAMIC_DISPATCH. A build for one target has a table of one.
#define OPSCOPE_DISPATCH(function) \
  (*HWY_DISPATCH_TABLE(            \
      function)[std::min(dispatch_index(), std::size(HWY_DISPATCH_TABLE(function)) - 1)])

namespace opscope {

inline std::size_t dispatch_index() {
  static const std::int64_t supported = hwy::SupportedTargets();
  // A better target has a lower bit.
  const IsaSet usable = usable_isa();
  const std::int64_t best = usable & (isa::kAvx512 | isa::kNeon) ? 1
                            : usable & isa::kAvx2                ? HWY_AVX2
                            : usable & isa::kSse4                ? HWY_SSE4
                                                                 : HWY_EMU128;
  const std::int64_t chosen =
      HWY_CHOSEN_TARGET_SHIFT(supported & ~(best - 1)) | HWY_CHOSEN_TARGET_MASK_SCALAR;
  return std::countr_zero(static_cast<std::uint64_t>(chosen & HWY_CHOSEN_TARGET_MASK_TARGETS));
}

}  // namespace opscope
