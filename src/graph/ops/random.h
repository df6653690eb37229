#pragma once

#include "graph/op_def.h"

namespace opscope {

/// The share of its elements that a Dropout node drops, which is 0 unless it is training.
double dropped_share(const OpContext& op);

/// Dropout before opset 10, whose mask has the dtype of its input.
const Op& dropout_with_real_mask();

}  // namespace opscope
