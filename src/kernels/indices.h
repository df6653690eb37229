#pragma once

#include <cmath>

#include "runtime/errors.h"

namespace opscope {

/// What every device says about an index outside an axis of `size`.
inline Error index_error(std::int64_t index, std::int64_t size) {
  if (size == 0) return invalid("index {} is out of range: the axis is empty", index);
  return invalid("index {} is out of range for an axis of size {}; expected {} to {}", index, size,
                 -size, size - 1);
}

/// The index counted from the front.
inline std::int64_t checked_index(std::int64_t index, std::int64_t size) {
  if (index < -size || index >= size) throw index_error(index, size);
  return index < 0 ? index + size : index;
}

/// Less than, with NaN after everything else.
template <class T>
bool sorts_before(T a, T b) {
  return a < b || (std::isnan(b) && !std::isnan(a));
}

}  // namespace opscope
