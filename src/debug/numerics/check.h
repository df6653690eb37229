#pragma once

#include "debug/debug_impl.h"
#include "opscope/numerics.h"

namespace opscope {

CheckReport check_tensors(DebugSession& session, const CheckOptions& options);

}  // namespace opscope
