#pragma once

#include <array>
#include <vector>

namespace opscope {

/// NaN for no samples, or if any is NaN.
double median(std::vector<double> samples);

/// A 95% interval for the median, from order statistics, so it assumes no distribution. Under six
/// samples it is their whole range, and less certain than that.
/// `z` is the normal deviate of another level of confidence.
std::array<double, 2> median_interval(std::vector<double> samples, double z = 1.96);

}  // namespace opscope
