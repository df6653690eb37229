#pragma once

#include <limits>

#include "opscope/tensor.h"

namespace opscope {

/// The size of a bound that a Clip omits. A float's is its largest finite value, so that an
/// infinity is clipped even then.
constexpr double omitted_clip_bound(DType dtype) {
  switch (dtype) {
    case DType::kFloat16: return 65504;
    case DType::kBFloat16: return 0x1.FEp127;
    case DType::kFloat32: return std::numeric_limits<float>::max();
    case DType::kFloat64: return std::numeric_limits<double>::max();
    default: return std::numeric_limits<double>::infinity();
  }
}

}  // namespace opscope
