#pragma once

#include <cstddef>
#include <memory>

#include "opscope/tensor.h"
#include "runtime/layout.h"
#include "runtime/strided_loop.h"

namespace opscope {

/// Host elements in any layout and at any alignment. Weights stay in this form, in the mapped file,
/// until a kernel says how it wants them.
struct Strided {
  DType dtype = DType::kFloat32;
  Shape shape;
  Strides strides;
  const std::byte* data = nullptr;
  std::shared_ptr<const void> owner;

  static Strided of(const Tensor& tensor);

  bool aligned() const;

  /// A view of the same elements; `layout` is relative to `data`.
  Strided view(Layout layout) const;

  /// Row-major and aligned: the same memory if it already is, else a copy.
  Tensor dense() const;

  /// A row-major copy.
  Tensor copy() const;
};

using Constant = std::shared_ptr<const Strided>;

inline Constant make_constant(const Tensor& tensor) {
  return std::make_shared<const Strided>(Strided::of(tensor));
}

/// A copy between two layouts of one shape, prepared once.
class StridedCopy {
 public:
  StridedCopy(std::size_t element_size, const Shape& shape, const Strides& from, const Strides& to);

  /// Tensor 0 is the source and tensor 1 the destination, walked in the destination's order.
  const StridedLoop<2>& loop() const { return loop_; }

  void operator()(const void* source, void* destination) const {
    part(source, destination, 0, loop_.count());
  }

  /// Copies elements [begin, end) of the walk.
  void part(const void* source, void* destination, int64_t begin, int64_t end) const;

 private:
  int64_t element_size_;
  StridedLoop<2> loop_;
};

}  // namespace opscope
