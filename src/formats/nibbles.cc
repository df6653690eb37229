#include "formats/tensor_formats.h"
#include "runtime/dtype.h"
#include "runtime/layout.h"
#include "runtime/memory.h"

namespace opscope {

TensorType stored_type(const TensorType& type) {
  return is_nibble(type.dtype) ? TensorType{DType::kUInt8, {ceil_div(element_count(type.shape), 2)}}
                               : type;
}

Tensor unpacked_nibbles(const Tensor& stored, const TensorType& type) {
  if (!is_nibble(type.dtype)) return stored;
  Tensor tensor = uninitialized(type);
  const auto* from = static_cast<const std::uint8_t*>(stored.raw_data());
  auto* to = static_cast<std::uint8_t*>(tensor.raw_data());
  const int sign = is_signed(type.dtype) ? 8 : 0;
  for (int64_t i = 0, count = tensor.size(); i < count; ++i)
    to[i] = ((from[i >> 1] >> (i & 1) * 4 & 15) ^ sign) - sign;
  release_pages(stored.owner(), from, stored.byte_size());
  return tensor;
}

Tensor packed_nibbles(const Tensor& tensor) {
  if (!is_nibble(tensor.dtype())) return tensor;
  Tensor stored(DType::kUInt8, stored_type(tensor.type()).shape);
  const auto* from = static_cast<const std::uint8_t*>(tensor.raw_data());
  const std::span<std::uint8_t> to = stored.data<std::uint8_t>();
  for (int64_t i = 0; i < tensor.size(); ++i) to[i / 2] |= (from[i] & 15) << i % 2 * 4;
  return stored;
}

}  // namespace opscope
