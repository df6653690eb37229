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
void add_grouped_attention_kernels(KernelRegistry& registry);
void add_embedding_kernels(KernelRegistry& registry);
void add_rotary_kernels(KernelRegistry& registry);
void add_layer_kernels(KernelRegistry& registry);
void add_channelwise_kernels(KernelRegistry& registry);
void add_bottleneck_kernels(KernelRegistry& registry);
void add_narrow_conv_kernels(KernelRegistry& registry);
void add_winograd_kernels(KernelRegistry& registry);
void add_gemm_conv_kernels(KernelRegistry& registry);
void add_onednn_kernels(KernelRegistry& registry);
void add_integer_matmul_kernels(KernelRegistry& registry);
void add_integer_window_kernels(KernelRegistry& registry);
void add_fixed_point_kernels(KernelRegistry& registry);
void add_quantize_kernels(KernelRegistry& registry);
void add_requantized_kernels(KernelRegistry& registry);
void add_conversion_kernels(KernelRegistry& registry);
void add_gather_kernels(KernelRegistry& registry);
void add_ranking_kernels(KernelRegistry& registry);
void add_resize_kernels(KernelRegistry& registry);
void add_recurrent_kernels(KernelRegistry& registry);
void add_transposed_conv_kernels(KernelRegistry& registry);

/// Lends the kernels for convolutions and products, so it comes after them.

/// A Gather of rows from a large constant matrix, which a product may hold packed. Otherwise empty.
std::optional<Kernel> gather_from_table(const KernelRequest& request);

/// A kernel whose output, and whose first input, are compact in the order that the input has now.
Kernel following_input(const KernelRequest& request);

/// Lays out the output and these two inputs for a pass along rows, where each has a step of 0 or 1.
StridedLoop<3> lay_out_binary(const KernelRequest& request, std::array<int, 2> inputs,
                              Kernel& kernel);

/// A copy between two layouts of one shape, on as many threads as it deserves.
using Copy = std::function<void(const void* from, void* to)>;
Copy make_copy(DType dtype, const Shape& shape, const Strides& from, const Strides& to);

/// Converts `count` elements on the calling thread.
void convert_run(DType from, const void* x, DType to, void* y, int64_t count);

/// The same from input 0 to output 0, on as many threads as it deserves.
std::function<void(const KernelArgs&)> conversion(DType from, DType to, int64_t count);

/// Likewise on threads. `to` is float16 or bfloat16, and `y` may be `x`.
void round_floats(const float* x, float* y, int64_t count, DType to);

/// Elements that a thread must have, in a pass bound by memory, to be worth its start.
inline constexpr int64_t kElementsPerThread = 16384;

}  // namespace opscope
