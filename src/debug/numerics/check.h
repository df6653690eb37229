#pragma once

#include "debug/capture/tensor_source.h"
#include "opscope/numerics.h"

namespace opscope {

/// `source` gives the tensors in place of a run of the executor.
CheckReport check_tensors(DebugImpl& executor, const CheckOptions& options,
                          TensorSource* source = nullptr);

}  // namespace opscope
