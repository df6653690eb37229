#pragma once

#include "debug/capture/tensor_source.h"
#include "opscope/numerics.h"

namespace opscope {

/// `ours` gives the tensors that are judged, in place of a run of the executor.
DiffReport diff_with(DebugImpl& executor, TensorSource& reference, const DiffOptions& options,
                     TensorSource* ours = nullptr);

}  // namespace opscope
