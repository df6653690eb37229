#pragma once

#include "kernels/kernel.h"

namespace opscope {

/// The fast CPU kernels. What they decline runs on a reference kernel.
const KernelRegistry& cpu_kernels();

void add_elementwise_kernels(KernelRegistry& registry);
void add_mask_kernels(KernelRegistry& registry);
void add_copy_kernels(KernelRegistry& registry);
void add_reduction_kernels(KernelRegistry& registry);
void add_matmul_kernels(KernelRegistry& registry);
void add_attention_kernels(KernelRegistry& registry);
void add_channelwise_kernels(KernelRegistry& registry);
void add_bottleneck_kernels(KernelRegistry& registry);
void add_winograd_kernels(KernelRegistry& registry);
void add_gemm_conv_kernels(KernelRegistry& registry);
void add_onednn_kernels(KernelRegistry& registry);

/// Elements that a thread must have, in a pass bound by memory, to be worth its start.
inline constexpr int64_t kElementsPerThread = 16384;

}  // namespace opscope
