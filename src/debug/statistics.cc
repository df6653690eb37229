#include "debug/statistics.h"

#include <algorithm>
#include <cmath>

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

}  // namespace

double median(std::vector<double> samples) {
  if (!sort_if_usable(samples)) return NAN;
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

std::array<double, 2> median_interval(std::vector<double> samples) {
  if (!sort_if_usable(samples)) return {NAN, NAN};
  // The count of samples below the median is binomial: n/2, give or take 1.96 sqrt(n)/2.
  const auto count = static_cast<double>(samples.size());
  const double rank = std::floor(count / 2 + 0.5 - 0.98 * std::sqrt(count));
  const auto skipped = static_cast<std::size_t>(std::max(rank - 1, 0.0));
  return {samples[skipped], samples[samples.size() - 1 - skipped]};
}

}  // namespace opscope
