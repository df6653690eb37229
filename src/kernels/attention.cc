#include "kernels/attention.h"

#include <numeric>

namespace opscope {

AttentionLayout lay_out_attention(const KernelRequest& request, Kernel& kernel) {
  const Shape& output = request.output_shape();
  const int64_t repeats = request.attention.repeats;
  AttentionLayout layout;
  layout.heads.assign(output.begin(), output.end() - 2);
  layout.queries = output[output.size() - 2];
  layout.keys = repeats > 0 ? request.shape(1)[3] : request.shape(1).back();
  layout.depth = request.shape(0).back();
  layout.value_depth = output.back();
  for (int input = 0; input < 4; ++input) {
    layout.strides[input].resize(output.size());
    if (!request.has(input)) continue;
    kernel.input(input).strides = request.strides(input);
    kernel.input(input).any_alignment = request.device != nullptr;
    if (repeats > 0 && (input == 1 || input == 2)) continue;
    layout.strides[input] = broadcast_strides(request.shape(input), request.strides(input), output);
  }
  std::vector<int> order(output.size());
  std::iota(order.begin(), order.end(), 0);
  if (order.size() == 4) std::swap(order[1], order[2]);
  kernel.output_strides = layout.strides[4] = strides_in_order(output, order);
  if (repeats == 0) return layout;

  // The heads become [batch, those of k and v, repeats].
  layout.heads = {output[0], output[1] / repeats, repeats};
  for (Strides& strides : layout.strides) strides.insert(strides.begin() + 1, strides[1] * repeats);
  const Strides& k = request.strides(1);
  const Strides& v = request.strides(2);
  layout.strides[1] = {k[0], k[1], 0, k[4], k[3]};
  layout.strides[2] = {v[0], v[1], 0, v[3], v[4]};
  return layout;
}

}  // namespace opscope
