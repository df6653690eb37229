#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <vector>

#include "opscope/fields.h"

namespace opscope {

/// A figure that could not be measured. JSON has null for it.
inline constexpr double kNotMeasured = std::numeric_limits<double>::quiet_NaN();

/// What profiles and timers say about a set of times.
struct Statistics {
  std::int64_t count = 0;
  double median_us = kNotMeasured;
  std::array<double, 2> ci95_us{kNotMeasured, kNotMeasured};  ///< Bounds on the median.
  double mean_us = kNotMeasured;
  double min_us = kNotMeasured;
  double max_us = kNotMeasured;
  double variance_us2 = kNotMeasured;  ///< Divided by `count`.
  double p90_us = kNotMeasured;        ///< Interpolated between samples.
  std::int64_t outliers = 0;           ///< Over 1.5 interquartile ranges outside the quartiles.

  // Of the samples within two standard deviations of the mean.
  double trimmed_mean_us = kNotMeasured;
  double trimmed_variance_us2 = kNotMeasured;

  static Statistics of(std::vector<double> samples_us);

  OPSCOPE_FIELDS(count, median_us, ci95_us, mean_us, min_us, max_us, variance_us2, p90_us, outliers,
                 trimmed_mean_us, trimmed_variance_us2)
};

}  // namespace opscope
