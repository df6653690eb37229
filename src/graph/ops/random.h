#pragma once

#include "graph/op_context.h"

namespace opscope {

/// The share of its elements that a Dropout node drops, which is 0 unless it is training.
double dropped_share(const OpContext& op);

}  // namespace opscope
