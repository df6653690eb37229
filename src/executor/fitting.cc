#include "executor/fitting.h"

#include <algorithm>
#include <cmath>

#include "graph/dims.h"
#include "runtime/elements.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

/// NumPy's defaults are float64 and int64, and its files hold bfloat16 and float8 as float32. So a
/// tensor of the right kind is converted, as long as nothing but rounding is lost.
Tensor converted(const Tensor& tensor, const TensorInfo& input, const Tell& tell) {
  const DType from = tensor.dtype();
  const DType to = input.dtype;
  if (from == to || is_float(from) != is_float(to) || from == DType::kBool || to == DType::kBool)
    return tensor;
  Tensor result = tensor.cast(to);
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    const auto before = load_element<double>(from, tensor.raw_data(), i);
    const auto after = load_element<double>(to, result.raw_data(), i);
    if (is_float(to) ? std::isinf(before) == std::isinf(after) : before == after) continue;
    throw invalid("input '{}': expected {}, found {} with the value {}, which does not fit",
                  input.name, to, from, before);
  }
  check_fits(input, result.type(), "input");
  tell(strf("converted input '{}' from {} to {}", input.name, from, to));
  return result;
}

/// One sample, for an input whose first axis may be 1 and whose other axes it fits.
Tensor with_batch_axis(const Tensor& tensor, const TensorInfo& input, const Tell& tell) {
  if (!input.shape || input.shape->size() != tensor.shape().size() + 1) return tensor;
  Shape shape = tensor.shape();
  shape.insert(shape.begin(), 1);
  const auto fits = [](int64_t size, const Dim& dim) { return dim.size < 0 || dim.size == size; };
  if (!std::ranges::equal(shape, *input.shape, fits)) return tensor;
  tell(strf("gave input '{}' a batch axis: {} is now {}", input.name, tensor.shape(), shape));
  Tensor batch(tensor.dtype(), shape);
  std::copy_n(static_cast<const char*>(tensor.raw_data()), tensor.byte_size(),
              static_cast<char*>(batch.raw_data()));
  return batch;
}

}  // namespace

Tensor fitted(const Tensor& tensor, const TensorInfo& input, const Tell& tell) {
  return converted(with_batch_axis(tensor, input, tell), input, tell);
}

}  // namespace opscope
