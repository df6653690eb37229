#include "kernels/attention.h"

#include <numeric>

namespace opscope {

AttentionLayout lay_out_attention(const KernelRequest& request, Kernel& kernel) {
  const int64_t repeats = request.attention.repeats;
  const bool joins = request.attention.joins_heads;
  Shape output = request.output_shape();
  if (joins) output = {output[0], request.shape(2)[1] * repeats, output[1], request.shape(2)[4]};
  AttentionLayout layout;
  layout.heads.assign(output.begin(), output.end() - 2);
  layout.queries = output[output.size() - 2];
  layout.keys = repeats > 0 ? request.shape(1)[3] : request.shape(1).back();
  layout.depth = repeats > 0 ? request.shape(1)[4] : request.shape(0).back();
  layout.value_depth = output.back();
  for (int input = 0; input < 4; ++input) {
    Strides& strides = layout.strides[input];
    strides.resize(output.size());
    if (!request.has(input)) continue;
    const Strides& own = request.strides(input);
    kernel.input(input).strides = own;
    kernel.input(input).any_alignment = request.device != nullptr;
    if (input == 0 && joins) {
      strides = {own[0], layout.depth * own[2], own[1], own[2]};
    } else if (repeats == 0 || input == 0 || input == 3) {
      strides = broadcast_strides(request.shape(input), own, output);
    }
  }
  std::vector<int> order(output.size());
  std::iota(order.begin(), order.end(), 0);
  if (order.size() == 4) std::swap(order[1], order[2]);
  layout.strides[4] = strides_in_order(output, order);
  if (!joins) kernel.output_strides = layout.strides[4];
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
