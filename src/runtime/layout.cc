#include "runtime/layout.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/errors.h"
#include "runtime/limits.h"

namespace opscope {

int64_t element_count(const Shape& shape) {
  constexpr int64_t kMostElements = int64_t{1} << 48;
  if (std::ssize(shape) > limits().rank)
    throw_over_limit(&Limits::rank, strf("a tensor of rank {}", shape.size()));
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) throw invalid("shape {} has a negative size", shape);
    empty |= size == 0;
    // An empty tensor's other sizes are bounded too, because strides multiply them.
    if (size > 0 && (__builtin_mul_overflow(count, size, &count) || count > kMostElements)) {
      throw invalid("shape {} is too large; expected at most 2^48 elements", shape);
    }
  }
  return empty ? 0 : count;
}

std::size_t byte_count(const TensorType& type) {
  const std::size_t bytes = element_count(type.shape) * size_of(type.dtype);
  if (std::cmp_greater(bytes, limits().tensor_bytes))
    throw_over_limit(&Limits::tensor_bytes, strf("{}, a tensor of {} bytes", type, bytes));
  return bytes;
}

int64_t product(const Shape& shape, int begin, int end) {
  return std::accumulate(shape.begin() + begin, shape.begin() + end, int64_t{1},
                         std::multiplies<>());
}

Shape position_of(int64_t index, const Shape& shape) {
  Shape position(shape.size());
  for (int axis = rank_of(shape) - 1; axis >= 0; index /= shape[axis--])
    position[axis] = index % shape[axis];
  return position;
}

Strides row_major(const Shape& shape) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (int axis = rank_of(shape) - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

Strides strides_in_order(const Shape& shape, const std::vector<int>& order) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (int i = rank_of(shape) - 1; i >= 0; --i) {
    strides[order[i]] = stride;
    stride *= std::max<int64_t>(shape[order[i]], 1);
  }
  return strides;
}

Strides channels_last(const Shape& shape) {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (order.size() > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return strides_in_order(shape, order);
}

std::vector<int> memory_order(const Shape& shape, const Strides& strides) {
  // Axes whose stride says nothing, broadcast or of size 1, keep their places.
  std::vector<int> places;
  for (int axis = 0; axis < rank_of(shape); ++axis) {
    if (shape[axis] > 1 && strides[axis] != 0) places.push_back(axis);
  }
  std::vector<int> sorted = places;
  std::stable_sort(sorted.begin(), sorted.end(),
                   [&](int a, int b) { return std::abs(strides[a]) > std::abs(strides[b]); });
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

bool same_strides(const Shape& shape, const Strides& a, const Strides& b) {
  bool same = true;
  for (int axis = 0; axis < rank_of(shape); ++axis) {
    if (shape[axis] == 0) return true;
    same &= shape[axis] == 1 || a[axis] == b[axis];
  }
  return same;
}

bool is_row_major(const Shape& shape, const Strides& strides) {
  bool same = true;
  int64_t expected = 1;
  for (int axis = rank_of(shape) - 1; axis >= 0; --axis) {
    same &= shape[axis] == 1 || strides[axis] == expected;
    expected *= shape[axis];
  }
  return same || expected == 0;
}

bool is_compact(const Shape& shape, const Strides& strides) {
  return same_strides(shape, strides, strides_in_order(shape, memory_order(shape, strides)));
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  const int skipped = rank_of(result) - rank_of(shorter);
  for (int i = 0; i < rank_of(shorter); ++i) {
    int64_t& size = result[skipped + i];
    if (size == 1) {
      size = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != size) {
      throw invalid("cannot broadcast sizes {} and {} on axis {}; expected them equal, or one 1",
                    size, shorter[i], skipped + i);
    }
  }
  return result;
}

Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& target) {
  Strides result(target.size(), 0);
  const int skipped = rank_of(target) - rank_of(shape);
  for (int axis = 0; axis < rank_of(shape); ++axis) {
    if (shape[axis] != 1) result[skipped + axis] = strides[axis];
  }
  return result;
}

std::optional<Strides> reshape_strides(const Shape& shape, const Strides& strides,
                                       const Shape& target) {
  Strides result = row_major(target);
  if (is_row_major(shape, strides)) return result;
  // From the innermost axis out: each target axis takes its share of a run of source axes that
  // step through memory as one.
  int source = rank_of(shape) - 1;
  int64_t left = 1;
  int64_t stride = 1;
  for (int axis = rank_of(target) - 1; axis >= 0; --axis) {
    while (left % target[axis] != 0) {
      while (shape[source] == 1) --source;
      if (left == 1) {
        stride = strides[source];
      } else if (strides[source] != stride * left) {
        return std::nullopt;
      }
      left *= shape[source--];
    }
    result[axis] = stride;
    stride *= target[axis];
    left /= target[axis];
  }
  return result;
}

std::string describe_layout(const Shape& shape, const Strides& strides) {
  if (is_row_major(shape, strides)) return "row-major";
  if (same_strides(shape, strides, channels_last(shape))) return "channels-last";
  return "strides" + to_string(strides);
}

}  // namespace opscope
