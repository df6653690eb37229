#include "debug/profiling/statistics.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "opscope/statistics.h"

namespace opscope {
namespace {

bool sort_if_usable(std::vector<double>& samples) {
  if (samples.empty() ||
      std::any_of(samples.begin(), samples.end(), [](double x) { return std::isnan(x); })) {
    return false;
  }
  std::sort(samples.begin(), samples.end());
  return true;
}

double quantile(const std::vector<double>& sorted, double share) {
  const double rank = share * static_cast<double>(sorted.size() - 1);
  const double below = sorted[static_cast<std::size_t>(rank)];
  return below +
         (sorted[static_cast<std::size_t>(std::ceil(rank))] - below) * (rank - std::floor(rank));
}

/// Summing differences from one sample keeps both exact when all are equal.
std::pair<double, double> mean_and_variance(const std::vector<double>& samples) {
  const auto count = static_cast<double>(samples.size());
  double offset = 0;
  for (const double sample : samples) offset += sample - samples[0];
  const double mean = samples[0] + offset / count;
  double squares = 0;
  for (const double sample : samples) squares += (sample - mean) * (sample - mean);
  return {mean, squares / count};
}

}  // namespace

double median(std::vector<double> samples) {
  if (!sort_if_usable(samples)) return NAN;
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

std::array<double, 2> median_interval(std::vector<double> samples, double z) {
  if (!sort_if_usable(samples)) return {NAN, NAN};
  // The count of samples below the median is binomial: n/2, give or take z sqrt(n)/2.
  const auto count = static_cast<double>(samples.size());
  const double rank = std::floor(count / 2 + 0.5 - z / 2 * std::sqrt(count));
  const auto skipped = static_cast<std::size_t>(std::max(rank - 1, 0.0));
  return {samples[skipped], samples[samples.size() - 1 - skipped]};
}

Statistics Statistics::of(std::vector<double> samples_us) {
  Statistics result{std::ssize(samples_us)};
  if (!sort_if_usable(samples_us)) return result;
  result.median_us = median(samples_us);
  result.ci95_us = median_interval(samples_us);
  result.min_us = samples_us.front();
  result.max_us = samples_us.back();
  result.p90_us = quantile(samples_us, 0.9);
  std::tie(result.mean_us, result.variance_us2) = mean_and_variance(samples_us);
  const double low = quantile(samples_us, 0.25);
  const double high = quantile(samples_us, 0.75);
  result.outliers = std::count_if(samples_us.begin(), samples_us.end(), [&](double us) {
    return us < low - 1.5 * (high - low) || us > high + 1.5 * (high - low);
  });
  const double reach = 2 * std::sqrt(result.variance_us2);
  std::erase_if(samples_us, [&](double us) { return std::abs(us - result.mean_us) > reach; });
  std::tie(result.trimmed_mean_us, result.trimmed_variance_us2) = mean_and_variance(samples_us);
  return result;
}

}  // namespace opscope
