#pragma once

#include "debug/debug_impl.h"
#include "opscope/numerics.h"

namespace opscope {

SensitivityReport rank_by_harm(DebugImpl& executor, const SensitivityOptions& options);

/// Whether any of its nodes works on quantized tensors.
bool is_quantized(const Model& model);

}  // namespace opscope
