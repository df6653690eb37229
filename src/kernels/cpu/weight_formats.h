// The forms in which weights stay in memory.
#pragma once

#include <cstdint>

#include "runtime/dtype.h"

namespace opscope {

struct WeightFormat {
  const char* name;
  DType dtype;  ///< Of the weights that it holds without loss.

  DType activations;  ///< What it is multiplied with, and so which micro-kernel takes it.
  int block;          ///< Neighbours in depth that lie together. The depth must be a multiple.

  /// From a panel of floats, and back if `activations` is float32. Null if there is no change.
  void (*encode)(const float* x, void* y, std::int64_t count);
  void (*decode)(const void* x, float* y, std::int64_t count);
};

/// The row for weights of this dtype and depth, with activations that may be rounded to `factors`.
/// That of float32 if there is none.
const WeightFormat& weight_format(DType dtype, DType factors, std::int64_t depth);

/// The last row of a dtype, which holds elements as tensors do.
const WeightFormat& plain_format(DType dtype);

}  // namespace opscope
