// The forms in which weights stay in memory.
#pragma once

#include <cstdint>

#include "runtime/dtype.h"

namespace opscope {

struct WeightFormat {
  const char* name;
  DType dtype;  ///< Of the weights that it holds without loss.

  /// Between that dtype and the float32 that the products multiply in. Null if they are the same.
  void (*encode)(const float* x, void* y, std::int64_t count);
  void (*decode)(const void* x, float* y, std::int64_t count);
};

/// That of float32 for a dtype that has none of its own.
const WeightFormat& weight_format(DType dtype);

}  // namespace opscope
