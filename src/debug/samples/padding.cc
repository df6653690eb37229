#include "debug/samples/padding.h"

#include <algorithm>
#include <cmath>

#include "runtime/layout.h"
#include "runtime/tensor_stats.h"
#include "runtime/text.h"

namespace opscope {

Padding::Padding(const TensorMap& inputs) {
  for (const auto& [name, tensor] : inputs) {
    const std::string words = lower_case(name);
    if (words.find("mask") == std::string::npos || tensor.shape().size() != 2) continue;
    const double hides = words.find("padding") == std::string::npos ? 0 : 1;
    Mask mask{name, tensor.shape()[0], tensor.shape()[1], {}};
    bool is_binary = true;
    for_each_value(tensor, [&](double value) {
      is_binary &= value == 0 || value == 1;
      mask.hidden.push_back(value == hides);
    });
    const auto count = std::count(mask.hidden.begin(), mask.hidden.end(), true);
    if (is_binary && count > 0 && count < tensor.size()) masks_.push_back(std::move(mask));
  }
}

std::vector<std::string> Padding::names() const {
  std::vector<std::string> names;
  names.reserve(masks_.size());
  for (const Mask& mask : masks_) names.push_back(mask.name);
  return names;
}

// Every axis of the mask's length is taken for positions. Where one only happens to have it, some
// real elements go too, but no hidden one stays.
Tensor Padding::hide(const Tensor& tensor) const {
  if (masks_.empty() || !tensor.defined() || !is_float(tensor.dtype()) ||
      size_of(tensor.dtype()) < 2 || tensor.shape().size() < 2 || tensor.size() == 0)
    return tensor;
  const Shape& shape = tensor.shape();
  Tensor result;
  const auto hide_along = [&](int axis, const auto& is_hidden) {
    if (!result.defined()) result = tensor.clone();
    const int64_t inner = product(shape, axis + 1, rank_of(shape));
    for (int64_t row = 0; row < tensor.size() / inner; ++row) {
      for (int64_t i = 0; i < inner && is_hidden(row); ++i)
        store_element(result.dtype(), result.raw_data(), row * inner + i, -HUGE_VAL);
    }
  };
  for (const Mask& mask : masks_) {
    const auto at = [&](int64_t member, int64_t position) -> bool {
      return mask.hidden[member * mask.length + position];
    };
    if (shape[0] == mask.batch * mask.length) {  // The two axes as one.
      hide_along(0, [&](int64_t row) { return at(0, row); });
    } else if (shape[0] == mask.length && shape[1] == mask.batch && shape[0] != shape[1]) {
      hide_along(1, [&](int64_t row) { return at(row % mask.batch, row / mask.batch); });
    } else if (shape[0] == mask.batch || (shape[0] % mask.batch == 0 && shape.size() == 3)) {
      for (int axis = 1; axis < rank_of(shape); ++axis) {  // The first may hold the heads too.
        const int64_t rows = product(shape, 0, axis + 1) / mask.batch;
        if (shape[axis] == mask.length)
          hide_along(axis, [&](int64_t row) { return at(row / rows, row % mask.length); });
      }
    }
  }
  return result.defined() ? result : tensor;
}

}  // namespace opscope
