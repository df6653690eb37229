#include "kernels/suppression.h"

#include <cstring>

#include "runtime/elements.h"

namespace opscope {

Suppression::Suppression(const OpContext& op, const KernelArgs& args)
    : centred(op.attrs().flag("center_point_box")), coordinates(args.inputs[0]) {
  op.expect_rank(1, 3, 3);
  batch = op.shape(1)[0];
  classes = op.shape(1)[1];
  boxes = op.shape(1)[2];
  op.expect_shape(0, {batch, boxes, 4});
  const auto given = [&](int input) -> std::optional<double> {
    if (!op.has(input)) return std::nullopt;
    op.expect_one_element(input);
    return load_element<double>(op.dtype(input), args.inputs[input], 0);
  };
  most = static_cast<int64_t>(std::clamp(given(2).value_or(0), 0.0, static_cast<double>(boxes)));
  iou_threshold = static_cast<float>(given(3).value_or(0));
  least_score = given(4);
}

Box Suppression::box(int64_t item, int64_t index) const {
  std::array<float, 4> v{};
  std::memcpy(v.data(), static_cast<const char*>(coordinates) + (item * boxes + index) * sizeof(v),
              sizeof(v));
  if (centred) v = {v[0] - v[2] / 2, v[1] - v[3] / 2, v[0] + v[2] / 2, v[1] + v[3] / 2};
  return {{std::min(v[0], v[2]), std::min(v[1], v[3])},
          {std::max(v[0], v[2]), std::max(v[1], v[3])}};
}

}  // namespace opscope
