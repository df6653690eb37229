// `--precision bf16` on the CPU, for any kernel: the factors are rounded, and the sums are float32.
#pragma once

#include "kernels/kernel.h"

namespace opscope {

/// If the request is for a convolution or a matrix product of floats, sets its `factors`, and
/// rounds those of them that are constants.
void ask_to_round_factors(KernelRequest& request);

/// Has a kernel for such a request round whichever factors it would read unrounded. Returns why it
/// multiplies in float32, or "" if it does not.
std::string round_factors(Kernel& kernel, const KernelRequest& request);

}  // namespace opscope
