#pragma once

#include <cmath>
#include <cstdint>

namespace opscope {

namespace fused {
/// LogSoftmax of input 0, over the axes of the request's node, which is a ReduceSum.
inline constexpr const char* kLogSoftmax = "<log_softmax>";
}  // namespace fused

/// Calls `set(i, result)` for each of the values that `get(i)` gives. The largest one's term of 1
/// is kept out of the sum, where it would round away a log-probability that is close to 0.
template <class Get, class Set>
void log_softmax(std::int64_t count, const Get& get, const Set& set) {
  double largest = -INFINITY;
  for (std::int64_t i = 0; i < count; ++i) largest = std::fmax(largest, get(i));
  double ones = 0;
  double rest = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const double shifted = get(i) - largest;
    (shifted == 0 ? ones : rest) += std::exp(shifted);
  }
  const double logarithm = std::log1p(ones - 1 + rest);
  for (std::int64_t i = 0; i < count; ++i) set(i, get(i) - largest - logarithm);
}

}  // namespace opscope
