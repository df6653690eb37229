#pragma once

#include "runtime/errors.h"

namespace opscope {

/// What every device says about an index outside an axis of `size`.
inline Error index_error(std::int64_t index, std::int64_t size) {
  if (size == 0) return invalid("index {} is out of range: the axis is empty", index);
  return invalid("index {} is out of range for an axis of size {}; expected {} to {}", index, size,
                 -size, size - 1);
}

}  // namespace opscope
