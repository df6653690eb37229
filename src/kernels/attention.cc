#include "kernels/attention.h"

#include <numeric>

namespace opscope {

AttentionLayout lay_out_attention(const KernelRequest& request, Kernel& kernel) {
  const Shape& output = request.output_shape();
  AttentionLayout layout;
  layout.heads.assign(output.begin(), output.end() - 2);
  layout.queries = output[output.size() - 2];
  layout.keys = request.shape(1).back();
  layout.depth = request.shape(0).back();
  layout.value_depth = output.back();
  for (int input = 0; input < 4; ++input) {
    layout.strides[input].resize(output.size());
    if (!request.has(input)) continue;
    kernel.input(input).strides = request.strides(input);
    kernel.input(input).any_alignment = request.device != nullptr;
    layout.strides[input] = broadcast_strides(request.shape(input), request.strides(input), output);
  }
  std::vector<int> order(output.size());
  std::iota(order.begin(), order.end(), 0);
  if (order.size() == 4) std::swap(order[1], order[2]);
  kernel.output_strides = layout.strides[4] = strides_in_order(output, order);
  return layout;
}

}  // namespace opscope
