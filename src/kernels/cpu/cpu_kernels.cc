#include "kernels/cpu/cpu_kernels.h"

#include "kernels/elementwise.h"
namespace opscope {

const KernelRegistry& cpu_kernels() {
  static const KernelRegistry registry = [] {
    KernelRegistry kernels;
    add_elementwise_kernels(kernels);
    add_mask_kernels(kernels);
    add_copy_kernels(kernels);
    add_reduction_kernels(kernels);
    add_matmul_kernels(kernels);
    add_attention_kernels(kernels);
    add_grouped_attention_kernels(kernels);
    add_embedding_kernels(kernels);
    add_rotary_kernels(kernels);
    add_layer_kernels(kernels);
    add_channelwise_kernels(kernels);
    add_bottleneck_kernels(kernels);
    add_narrow_conv_kernels(kernels);
    add_winograd_kernels(kernels);
    add_gemm_conv_kernels(kernels);
    add_integer_matmul_kernels(kernels);
    add_integer_window_kernels(kernels);
    add_fixed_point_kernels(kernels);
    add_quantize_kernels(kernels);
    add_requantized_kernels(kernels);
    add_conversion_kernels(kernels);
    add_gather_kernels(kernels);
    add_ranking_kernels(kernels);
    add_resize_kernels(kernels);
    add_recurrent_kernels(kernels);
    add_transposed_conv_kernels(kernels);
#ifdef OPSCOPE_HAS_ONEDNN
    add_onednn_kernels(kernels);
#endif
    add_fused_op_kernels(kernels);
    return kernels;
  }();
  return registry;
}

}  // namespace opscope
