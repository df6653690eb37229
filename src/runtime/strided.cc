#include "runtime/strided.h"

#include <cstring>

#include "runtime/memory.h"

namespace opscope {
namespace {

template <int64_t kSize>
void copy_row(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step, int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    std::memcpy(to + i * to_step * kSize, from + i * from_step * kSize, kSize);
  }
}

}  // namespace

Strided Strided::of(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape(), row_major(tensor.shape()),
          static_cast<const std::byte*>(tensor.raw_data()), tensor.owner()};
}

bool Strided::aligned() const { return is_aligned(data, dtype); }

Strided Strided::view(Layout layout) const {
  return {dtype, std::move(layout.shape), std::move(layout.strides),
          data + layout.offset * static_cast<int64_t>(size_of(dtype)), owner};
}

Tensor Strided::dense() const {
  if (aligned() && is_row_major(shape, strides)) return Tensor::borrow(dtype, shape, data, owner);
  return copy();
}

Tensor Strided::copy() const {
  Tensor result = uninitialized({dtype, shape});
  StridedCopy(size_of(dtype), shape, strides, row_major(shape))(data, result.raw_data());
  return result;
}

StridedCopy::StridedCopy(std::size_t element_size, const Shape& shape, const Strides& from,
                         const Strides& to)
    : element_size_(static_cast<int64_t>(element_size)),
      loop_(shape, {from, to}, memory_order(shape, to)) {}

void StridedCopy::part(const void* source, void* destination, int64_t begin, int64_t end) const {
  const int64_t from_step = loop_.row().strides[0];
  const int64_t to_step = loop_.row().strides[1];
  const auto copy_elements = element_size_ == 1   ? copy_row<1>
                             : element_size_ == 2 ? copy_row<2>
                             : element_size_ == 4 ? copy_row<4>
                                                  : copy_row<8>;
  loop_.for_rows(begin, end, [&](const auto& at, int64_t length) {
    const std::byte* from = static_cast<const std::byte*>(source) + at[0] * element_size_;
    std::byte* to = static_cast<std::byte*>(destination) + at[1] * element_size_;
    if (from_step == 1 && to_step == 1) {
      std::memcpy(to, from, length * element_size_);
    } else {
      copy_elements(from, from_step, to, to_step, length);
    }
  });
}

}  // namespace opscope
