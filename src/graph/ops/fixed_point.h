// The ops of the domain "opscope" that compute with integers alone, as microcontrollers do. Their
// images are NHWC.
#pragma once

#include <algorithm>

#include "graph/ops/definitions.h"

namespace opscope {

/// The window of such a convolution or pool.
Window fixed_point_window(const OpContext& op);

/// 32 or 64, for a convolution or a fully connected layer.
int fixed_point_sum_bits(const OpContext& op);

/// The last thing that these ops do: add the offset, and clamp.
struct FixedPointOutput {
  explicit FixedPointOutput(const OpContext& op);

  int64_t operator()(int64_t value) const { return std::clamp(value + offset, low, high); }

  int64_t offset;
  int64_t low = 0;
  int64_t high = 0;
  bool rounds_once;
};

}  // namespace opscope
