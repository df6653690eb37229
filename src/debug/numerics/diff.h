#pragma once

#include "debug/capture/tensor_source.h"
#include "opscope/numerics.h"

namespace opscope {

/// `ours` gives the tensors that are judged, in place of a run of the executor. `state` names the
/// inputs that each side has from its own earlier calls, and so may have inherited an error in.
DiffReport diff_with(DebugImpl& executor, TensorSource& reference, const DiffOptions& options,
                     TensorSource* ours = nullptr, const std::vector<std::string>& state = {});

}  // namespace opscope
