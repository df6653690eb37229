// Running a composite op: its inner graph is planned like any other, and run as one kernel.
#pragma once

#include "kernels/kernel.h"
#include "planner/target.h"

namespace opscope {

/// On the CPU. Its variant lists the inner kernels.
Kernel prepare_composite(const KernelRequest& request, const Target& target);

/// The outputs of a node whose inputs are all constants.
std::vector<Constant> fold_composite(const KernelRequest& request);

}  // namespace opscope
