// Shapes and strides. Strides count elements; they are 0 along a broadcast axis, and may be
// negative. Views, transposes and channels-last storage are all just strides.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "opscope/tensor.h"

namespace opscope {

using std::int64_t;
using Strides = std::vector<int64_t>;

/// Where a tensor's elements lie, relative to some base.
struct Layout {
  Shape shape;
  Strides strides;
  int64_t offset = 0;
};

constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

inline int rank_of(const Shape& shape) { return static_cast<int>(shape.size()); }

/// Throws for a negative size, or a count too large for any memory.
int64_t element_count(const Shape& shape);
std::size_t byte_count(const TensorType& type);

/// The product of the sizes of axes [begin, end).
int64_t product(const Shape& shape, int begin, int end);

/// The index along each axis of the element that is `index`th in row-major order.
Shape position_of(int64_t index, const Shape& shape);

Strides row_major(const Shape& shape);

/// Axis 1 innermost: NHWC storage for an NCHW tensor.
Strides channels_last(const Shape& shape);

/// The axes from outermost to innermost in memory.
std::vector<int> memory_order(const Shape& shape, const Strides& strides);

/// Gapless strides that store the axes in `order`, outermost first.
Strides strides_in_order(const Shape& shape, const std::vector<int>& order);

/// Equal, except along axes of size 1, where strides do not matter.
bool same_strides(const Shape& shape, const Strides& a, const Strides& b);

bool is_row_major(const Shape& shape, const Strides& strides);

/// Row-major in some order of the axes: no gaps and no repeats.
bool is_compact(const Shape& shape, const Strides& strides);

/// NumPy's broadcasting. Throws if the shapes do not fit.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// The strides that read a tensor as if it were broadcast to `target`.
Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& target);

/// The strides that read the same elements in the same order as `target`, if there are any.
std::optional<Strides> reshape_strides(const Shape& shape, const Strides& strides,
                                       const Shape& target);

/// "row-major", "channels-last" or "strides[...]".
std::string describe_layout(const Shape& shape, const Strides& strides);

}  // namespace opscope
