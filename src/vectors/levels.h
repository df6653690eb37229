// Choosing scales and zero points as LiteRT's converter does, and rounding to them.
#pragma once

#include <optional>
#include <vector>

#include "runtime/layout.h"

namespace opscope {

/// Signed integers that stand for (integer - zero) * scale.
struct Levels {
  std::vector<float> scales{1};  ///< One, or one for each output channel.
  int64_t zero = 0;

  float scale(int64_t channel = 0) const { return scales[channel % std::ssize(scales)]; }
};

/// float64 values, and their levels if those are already decided.
struct RealTensor {
  Tensor values{};
  std::optional<Levels> levels{};
};

/// The least and the largest integer of so many bits.
std::pair<int64_t, int64_t> signed_range(int bits);

/// Whether a value is infinite, NaN or a mask's, so that no range should reach for it.
bool is_off_scale(double value);

/// Levels that span the values and 0. With 16 bits they are symmetric.
Levels activation_levels(const Tensor& values, int bits);

/// Symmetric. A weight's channel is its index / `inner` % `channels`.
Levels weight_levels(const Tensor& values, int bits, int64_t channels, int64_t inner);

/// Rounds ties away from zero, and saturates. Four bits come as int8.
Tensor to_levels(const Tensor& values, const Levels& levels, int bits, int64_t inner = 1);

}  // namespace opscope
