// Half precision on the CPU: every float32 weight, input and result is rounded to 16 bits.
#pragma once

#include "opscope/graph_executor.h"
#include "runtime/strided.h"

namespace opscope {

/// The model itself if `precision` is fp32.
Model emulated(const Model& model, Precision precision);

/// In place. `to` is float16 or bfloat16.
void round_floats(float* values, int64_t count, DType to);

/// A rounded copy of a float32 tensor; any other as it is. The lowest float, which masks hold,
/// becomes the lowest of `to`, as in a model that was exported in it; and likewise the largest.
Tensor rounded(const Tensor& tensor, DType to);

}  // namespace opscope
