// Sixteen-bit floats, real and emulated, on kernels that compute in float32.
//
// Such a kernel's result is rounded to 16 bits but left in float32, so that the narrowing after one
// step and the widening before the next cancel, and change no bit.
#pragma once

#include "kernels/kernel.h"

namespace opscope {

/// The request with float32 for each 16-bit float; empty if it has none, or would mean something
/// else. Its constants stay as they are stored, for a kernel that packs them to read.
std::optional<KernelRequest> in_float32(const KernelRequest& request);

/// Has a kernel that was prepared for that ask for float32, where `request` has 16 bits.
void ask_for_float32(Kernel& kernel, const KernelRequest& request);

/// Has a kernel round the floats of one output to `to`, which is float16 or bfloat16.
void round_output(std::function<void(const KernelArgs&)>& run, int output, int64_t count, DType to);

/// A rounded copy of a float32 tensor; any other as it is. The lowest float, which masks hold,
/// becomes the lowest of `to`, as in a model that was exported in it; and likewise the largest.
Tensor rounded(const Tensor& tensor, DType to);

}  // namespace opscope
