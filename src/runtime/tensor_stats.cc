#include "runtime/tensor_stats.h"

#include <cmath>

#include "runtime/errors.h"

namespace opscope {

double least_normal(DType dtype) {
  if (!is_float(dtype)) return 0;
  return dtype == DType::kFloat16 ? 0x1p-14 : dtype == DType::kFloat64 ? 0x1p-1022 : 0x1p-126;
}

TensorStats TensorStats::of(const Tensor& tensor) {
  if (!tensor.defined()) throw invalid("expected a tensor, found an undefined one");
  const double normal = least_normal(tensor.dtype());
  TensorStats stats{INFINITY, -INFINITY};
  double sum = 0;
  for_each_value(tensor, [&](double x) {
    if (!std::isfinite(x)) {
      ++(std::isnan(x) ? stats.nans : stats.infs);
      return;
    }
    stats.min = std::min(stats.min, x);
    stats.max = std::max(stats.max, x);
    sum += x;
    stats.zeros += x == 0 ? 1 : 0;
    stats.subnormals += x != 0 && std::abs(x) < normal ? 1 : 0;
    stats.float16_overflows += std::abs(x) >= kRoundsToHalfInf && x > kMasked ? 1 : 0;
  });
  if (!is_float(tensor.dtype())) stats.float16_overflows = 0;
  const auto finite = static_cast<double>(tensor.size() - stats.nans - stats.infs);
  if (finite == 0) {
    stats.min = stats.max = kNotMeasured;
    return stats;
  }
  stats.mean = sum / finite;
  double squares = 0;
  for_each_value(tensor, [&](double x) {
    squares += std::isfinite(x) ? (x - stats.mean) * (x - stats.mean) : 0;
  });
  stats.deviation = std::sqrt(squares / finite);
  return stats;
}

}  // namespace opscope
