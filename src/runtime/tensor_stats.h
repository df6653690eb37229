// Reading whole tensors as numbers.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "opscope/numerics.h"
#include "runtime/elements.h"

namespace opscope {

/// Attention masks hold -Inf or the lowest float; nothing else comes near this.
inline constexpr double kMasked = -1e30;

/// The same for a tensor that is, or may have been, float16.
inline constexpr double kMaskedInHalf = -60'000;

inline constexpr double kRoundsToHalfInf = 65520;

/// 0 for integers.
double least_normal(DType dtype);

/// A stretch of a tensor's elements, as doubles.
class Chunk {
 public:
  static constexpr std::int64_t kSize = 1024;

  std::span<const double> read(const Tensor& tensor, std::int64_t first) {
    const std::int64_t count = std::min(kSize, tensor.size() - first);
    convert_elements(tensor.dtype(),
                     static_cast<const char*>(tensor.raw_data()) + first * size_of(tensor.dtype()),
                     DType::kFloat64, values_.data(), count);
    return {values_.data(), static_cast<std::size_t>(count)};
  }

 private:
  std::array<double, kSize> values_{};
};

/// Calls `visit(value)` for each element in turn.
template <class Visit>
void for_each_value(const Tensor& tensor, Visit&& visit) {
  Chunk chunk;
  for (std::int64_t first = 0; first < tensor.size(); first += Chunk::kSize) {
    for (const double value : chunk.read(tensor, first)) visit(value);
  }
}

inline double value_at(const Tensor& tensor, std::int64_t index) {
  return load_element<double>(tensor.dtype(), tensor.raw_data(), index);
}

}  // namespace opscope
