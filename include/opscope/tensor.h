#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

struct DLManagedTensor;

namespace opscope {

enum class DType : std::uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,

  // For quantized weights and activations. In memory each element has a byte to itself.
  kInt4,
  kUInt4,
  kFloat8E4M3FN,
  kFloat8E4M3FNUZ,
  kFloat8E5M2,
  kFloat8E5M2FNUZ,
};

using Shape = std::vector<std::int64_t>;

struct TensorType {
  DType dtype = DType::kFloat32;
  Shape shape{};

  bool operator==(const TensorType&) const = default;
};

/// Bytes in one element.
std::size_t size_of(DType dtype);

std::string to_string(DType dtype);             ///< "float32"
std::string to_string(const Shape& shape);      ///< "[8,1000]"
std::string to_string(const TensorType& type);  ///< "float32[8,1000]"

/// The dtype whose elements are the C++ type T.
template <class T>
constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "tensors hold numbers or bool");
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  } else {
    constexpr DType kFirst = std::is_signed_v<T> ? DType::kInt8 : DType::kUInt8;
    constexpr int kLog2Size = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    return static_cast<DType>(static_cast<int>(kFirst) + kLog2Size);
  }
}

/// A dense row-major array. Copies of a Tensor share their elements; `clone` makes one that does
/// not.
///
/// One in a GPU's memory can be an executor's input or output. Reading its elements here throws.
class Tensor {
 public:
  /// No tensor: `defined()` is false.
  Tensor() = default;

  /// A tensor of zeros.
  Tensor(DType dtype, Shape shape);

  /// A copy of `values`, which must have as many elements as `shape`.
  template <class T>
  static Tensor from(Shape shape, const std::vector<T>& values) {
    Tensor tensor(dtype_of<T>(), std::move(shape));
    tensor.expect_size(values.size());
    T* next = tensor.data<T>().data();
    for (const T value : values) *next++ = value;
    return tensor;
  }
  template <class T>
  static Tensor from(Shape shape, std::initializer_list<T> values) {
    return from(std::move(shape), std::vector<T>(values));
  }

  /// Uses the caller's memory without copying it. The tensor keeps `owner` alive; without one, the
  /// memory must outlive the tensor and everything that it is given to.
  static Tensor borrow(DType dtype, Shape shape, const void* data,
                       std::shared_ptr<const void> owner = {});

  /// The same for memory of the CUDA device with this number.
  static Tensor borrow_on_device(int device, DType dtype, Shape shape, const void* data,
                                 std::shared_ptr<const void> owner = {});

  /// Takes over a dense CPU or CUDA tensor without copying it, and calls its deleter when done.
  /// After an error, `managed` still belongs to the caller.
  static Tensor from_dlpack(DLManagedTensor* managed);

  /// Shares the elements. The receiver must call the result's deleter.
  DLManagedTensor* to_dlpack() const;

  bool defined() const { return data_ != nullptr; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  const TensorType& type() const { return type_; }
  std::int64_t size() const { return size_; }  ///< The number of elements.
  std::size_t byte_size() const { return static_cast<std::size_t>(size_) * size_of(dtype()); }

  /// The elements. Throws unless T is the tensor's dtype. Not callable on a temporary, whose
  /// elements would be gone before they were read.
  template <class T>
  std::span<const T> data() const& {
    expect_dtype(dtype_of<T>());
    return {static_cast<const T*>(raw_data()), static_cast<std::size_t>(size_)};
  }
  template <class T>
  std::span<T> data() & {
    expect_dtype(dtype_of<T>());
    return {static_cast<T*>(raw_data()), static_cast<std::size_t>(size_)};
  }
  template <class T>
  void data() const&& = delete;

  /// The first element, untyped.
  void* raw_data() const {
    if (device_ >= 0) refuse_to_read();
    return data_;
  }

  /// The number of the CUDA device that has the elements. Empty in host memory.
  std::optional<int> device() const { return device_ < 0 ? std::nullopt : std::optional(device_); }

  /// The first element's address, wherever that is.
  void* address() const { return data_; }

  /// What keeps the elements alive; null for borrowed memory with no owner.
  const std::shared_ptr<const void>& owner() const { return owner_; }

  Tensor clone() const;

  /// A copy with each element converted, as ONNX's Cast does.
  Tensor cast(DType dtype) const;

 private:
  void expect_dtype(DType dtype) const;
  void expect_size(std::size_t count) const;
  [[noreturn]] void refuse_to_read() const;

  TensorType type_;
  std::int64_t size_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
  int device_ = -1;
};

using TensorMap = std::map<std::string, Tensor>;

}  // namespace opscope
