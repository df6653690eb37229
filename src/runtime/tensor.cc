#include "opscope/tensor.h"

#include <cstring>

#include "runtime/elements.h"
#include "runtime/errors.h"
#include "runtime/layout.h"
#include "runtime/memory.h"

namespace opscope {

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const int64_t size : shape) text += (text.size() > 1 ? "," : "") + std::to_string(size);
  return text + "]";
}

std::string to_string(const TensorType& type) {
  return to_string(type.dtype) + to_string(type.shape);
}

Tensor::Tensor(DType dtype, Shape shape) : Tensor(uninitialized({dtype, std::move(shape)})) {
  std::memset(data_, 0, byte_size());
}

Tensor Tensor::borrow(DType dtype, Shape shape, const void* data,
                      std::shared_ptr<const void> owner) {
  static std::max_align_t no_elements;
  Tensor tensor;
  tensor.size_ = element_count(shape);
  if (data == nullptr && tensor.size_ > 0) {
    throw invalid("expected memory for {}{}, found a null pointer", dtype, shape);
  }
  tensor.type_ = {dtype, std::move(shape)};
  tensor.data_ = tensor.size_ == 0 ? &no_elements : const_cast<void*>(data);
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::borrow_on_device(int device, DType dtype, Shape shape, const void* data,
                                std::shared_ptr<const void> owner) {
  if (device < 0) throw invalid("expected the number of a CUDA device, found {}", device);
  Tensor tensor = borrow(dtype, std::move(shape), data, std::move(owner));
  tensor.device_ = device;
  return tensor;
}

void Tensor::refuse_to_read() const {
  throw invalid("expected a tensor in host memory, found {} on cuda:{}", type_, device_);
}

Tensor Tensor::clone() const { return cast(dtype()); }

Tensor Tensor::cast(DType dtype) const {
  if (!defined()) return {};
  Tensor result = uninitialized({dtype, shape()});
  convert_elements(type_.dtype, raw_data(), dtype, result.data_, size_);
  return result;
}

void Tensor::expect_dtype(DType dtype) const {
  if (dtype != type_.dtype) throw invalid("the tensor is {}, but was read as {}", type_, dtype);
}

void Tensor::expect_size(std::size_t count) const {
  if (count != static_cast<std::size_t>(size_)) {
    throw invalid("expected {} for shape {}, found {}", count_of(size_, "value"), shape(), count);
  }
}

}  // namespace opscope
