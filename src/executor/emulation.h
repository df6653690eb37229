// Half precision on the CPU: every float32 weight, input and result is rounded to 16 bits.
#pragma once

#include "opscope/graph_executor.h"

namespace opscope {

/// The model itself if `precision` is fp32.
Model emulated(const Model& model, Precision precision);

}  // namespace opscope
