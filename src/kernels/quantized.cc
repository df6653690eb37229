#include "kernels/quantized.h"

namespace opscope {

IntegerProduct IntegerProduct::of(const KernelRequest& request) {
  const auto given = [&](int input) { return request.has(input) ? input : kNone; };
  if (request.op.ends_with("Integer")) return {1, given(2), given(3)};
  if (request.op.starts_with("tflite."))
    return {.x_zero = 2, .w_zero = 3, .whole_bias = given(4), .factors = 5, .shifts = given(6)};
  if (request.op.starts_with("QLinear")) return {3, 2, 5, 1, 4, 6, 7, given(8)};
  return {.x_zero = given(fused::kInputZero),
          .w_zero = given(fused::kWeightZero),
          .x_scale = given(fused::kInputScale),
          .w_scale = given(fused::kScale),
          .y_scale = given(fused::kOutputScale),
          .y_zero = given(fused::kOutputZero),
          .bias = given(fused::kBias),
          .residual = given(fused::kResidual)};
}

}  // namespace opscope
