#pragma once

#include "planner/target.h"

namespace opscope {

struct KernelChoice {
  std::optional<Kernel> kernel;
  std::string name;
  std::vector<std::string> declined;  ///< "KERNEL: reason", for those that were asked before it.
};

/// The first of a side's kernels that accepts the request, starting with any that tuning names. The
/// CPU falls back on a reference kernel, except for fused and composite ops.
KernelChoice choose_kernel(KernelRequest request, Side side, const Target& target);

}  // namespace opscope
