#include "kernels/row_layouts.h"

#include <algorithm>

namespace opscope {
namespace {

int first_normalized_axis(const KernelRequest& request) {
  return request.op == fused::kLayerNorm ? normalize_axis(-1, request.rank(0)) : request.axis();
}

}  // namespace

Lines lay_out_softmax(const KernelRequest& request, Kernel& kernel) {
  const AxisSplit split = softmax_split(request);
  kernel.input(0).in_place = true;
  if (request.opset >= 13) {
    std::vector<int> order = memory_order(request.shape(0), request.strides(0));
    std::erase(order, request.axis());
    order.push_back(request.axis());
    kernel.input(0).strides = kernel.output_strides = strides_in_order(request.shape(0), order);
  }
  return {split.outer * split.inner, split.size};
}

std::optional<std::string> not_plain_layer_norm(const KernelRequest& request) {
  if (request.outputs.size() > 1) return "gives no Mean or InvStdDev";
  const Shape row(request.shape(0).begin() + first_normalized_axis(request),
                  request.shape(0).end());
  for (const int input : {1, 2}) {
    if (!request.has(input)) continue;
    const Shape& shape = request.shape(input);
    if (element_count(shape) != element_count(row) || shape.size() < row.size() ||
        !std::equal(row.rbegin(), row.rend(), shape.rbegin())) {
      return strf("needs a scale and a bias of shape {}", row);
    }
  }
  return std::nullopt;
}

Lines lay_out_layer_norm(const KernelRequest& request, Kernel& kernel) {
  const int axis = first_normalized_axis(request);
  kernel.input(0).in_place = true;
  return {product(request.shape(0), 0, axis), product(request.shape(0), axis, request.rank(0)),
          request.epsilon ? *request.epsilon : request.attrs().real("epsilon")};
}

AxisSplit lay_out_reduction(const KernelRequest& request, Kernel& kernel) {
  const Shape& shape = request.shape(0);
  const std::vector<bool> reduced = reduced_axes(request);
  std::vector<int> order = memory_order(shape, request.strides(0));
  const auto walk = [&]() -> std::optional<AxisSplit> {
    AxisSplit split;
    for (const int axis : order) {
      if (reduced[axis] && shape[axis] > 1 && split.inner > 1) return std::nullopt;
      (reduced[axis] ? split.size : split.size > 1 ? split.inner : split.outer) *= shape[axis];
    }
    return split;
  };
  // Long columns are summed one element after another, which loses precision.
  constexpr int64_t kLongestColumn = 1 << 16;
  std::optional<AxisSplit> split = walk();
  if (!split || split->size > kLongestColumn) {
    std::stable_partition(order.begin(), order.end(), [&](int axis) { return !reduced[axis]; });
    split = walk();
  }
  kernel.input(0).strides = strides_in_order(shape, order);

  Shape kept = shape;
  for (int axis = 0; axis < rank_of(shape); ++axis) kept[axis] = reduced[axis] ? 1 : shape[axis];
  const Strides kept_strides = strides_in_order(kept, order);
  Strides& output = kernel.output_strides.emplace();
  for (int axis = 0; axis < rank_of(shape); ++axis) {
    if (!reduced[axis] || request.output_shape().size() == shape.size()) {
      output.push_back(kept_strides[axis]);
    }
  }
  return split.value_or(AxisSplit{});
}

Strides concat_strides(const KernelRequest& request) {
  const Operand& largest = *std::max_element(
      request.inputs.begin(), request.inputs.end(), [](const Operand& a, const Operand& b) {
        return std::pair(a.shape.size(), element_count(a.shape)) <
               std::pair(b.shape.size(), element_count(b.shape));
      });
  return strides_in_order(request.output_shape(), memory_order(largest.shape, largest.strides));
}

}  // namespace opscope
