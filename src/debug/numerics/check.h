#pragma once

#include "debug/capture/tensor_source.h"
#include "opscope/numerics.h"

namespace opscope {

/// By where a weight lies, and its number of elements. The weight is kept, so that it stays there.
using WeightStats = std::map<std::pair<const void*, int64_t>, std::pair<Constant, TensorStats>>;

/// `source` gives the tensors in place of a run of the executor. `weights` spares a series of calls
/// from reading those again and again.
CheckReport check_tensors(DebugImpl& executor, const CheckOptions& options,
                          TensorSource* source = nullptr, WeightStats* weights = nullptr);

}  // namespace opscope
