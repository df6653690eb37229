#include "vectors/levels.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "runtime/errors.h"
#include "runtime/tensor_stats.h"

namespace opscope {
namespace {

/// A range of nothing is taken to be 1 wide.
float scale_for(double span, int64_t steps) {
  const auto scale = static_cast<float>(span / static_cast<double>(steps));
  return scale >= FLT_MIN ? scale : 1 / static_cast<float>(steps);
}

}  // namespace

std::pair<int64_t, int64_t> signed_range(int bits) {
  const int64_t largest = INT64_MAX >> (64 - bits);
  return {-largest - 1, largest};
}

bool is_off_scale(double value) { return !(std::abs(value) < -kMasked); }

Levels activation_levels(const Tensor& values, int bits) {
  double low = 0;
  double high = 0;
  for (const double value : values.data<double>()) {
    if (is_off_scale(value)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
  }
  if (bits == 16) return {{scale_for(std::max(high, -low), INT16_MAX)}};
  const float scale = scale_for(high - low, 255);
  return {{scale}, std::clamp<int64_t>(std::llround(-128 - low / scale), -128, 127)};
}

Levels weight_levels(const Tensor& values, int bits, int64_t channels, int64_t inner) {
  std::vector<double> sizes(channels);
  for (int64_t i = 0; const double value : values.data<double>()) {
    double& size = sizes[i++ / inner % channels];
    if (!is_off_scale(value)) size = std::max(size, std::abs(value));
  }
  // A channel of zeros still needs a scale for its bias.
  const double largest = *std::max_element(sizes.begin(), sizes.end());
  Levels levels{{}};
  for (const double size : sizes)
    levels.scales.push_back(scale_for(size > 0 ? size : largest, signed_range(bits).second));
  return levels;
}

Tensor to_levels(const Tensor& values, const Levels& levels, int bits, int64_t inner) {
  const std::pair<double, double> range = signed_range(std::min(bits, 53));
  Tensor result = values.clone();
  for (int64_t i = 0; double& value : result.data<double>()) {
    if (std::isnan(value)) throw invalid("expected numbers to quantize, found NaN");
    const double level =
        std::round(value / levels.scale(i++ / inner)) + static_cast<double>(levels.zero);
    value = std::clamp(level, range.first, range.second);
  }
  return result.cast(bits <= 8    ? DType::kInt8
                     : bits == 16 ? DType::kInt16
                     : bits == 32 ? DType::kInt32
                                  : DType::kInt64);
}

}  // namespace opscope
