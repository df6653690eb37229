#include "planner/conversions.h"

#include <cmath>

#include "graph/ops/quantized.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/elementwise.h"
#include "runtime/tensor_stats.h"

namespace opscope {
namespace {

void widen_operands(KernelRequest& request) {
  const auto widen = [](DType& dtype) { dtype = is_half(dtype) ? DType::kFloat32 : dtype; };
  for (Operand& input : request.inputs) widen(input.dtype);
  for (TensorType& output : request.outputs) widen(output.dtype);
  for (KernelRequest& part : request.parts) widen_operands(part);
}

}  // namespace

std::optional<KernelRequest> in_float32(const KernelRequest& request) {
  const auto is_narrow = [](const Operand& input) { return input.present && is_half(input.dtype); };
  if (std::none_of(request.inputs.begin(), request.inputs.end(), is_narrow)) return std::nullopt;
  if (request.op == "com.microsoft.GroupQueryAttention") return std::nullopt;  // Its cache stays.
  // Rounding its quotient to 16 bits comes before rounding it to a level, and decides which.
  if (request.op.ends_with("QuantizeLinear") && division_dtype(request) != DType::kFloat32)
    return std::nullopt;
  KernelRequest wide = request;
  widen_operands(wide);
  // The bounds that a Clip omits are those of its own dtype.
  if (const std::optional<Unary> clip = request.op == "Clip" ? unary_of(request) : std::nullopt) {
    wide.op = fused::kUnary;
    wide.activation = *clip;
  }
  return wide;
}

void ask_for_float32(Kernel& kernel, const KernelRequest& request) {
  for (int i = 0; i < request.input_count(); ++i) {
    if (is_half(request.dtype(i))) kernel.input(i).dtype = DType::kFloat32;
  }
  kernel.writes.assign(request.outputs.size(), DType::kFloat32);
}

void round_output(std::function<void(const KernelArgs&)>& run, int output, int64_t count,
                  DType to) {
  run = [kernel = std::move(run), output, count, to](const KernelArgs& args) {
    kernel(args);
    round_floats(args.out(output), args.out(output), count, to);
  };
}

Tensor rounded(const Tensor& tensor, DType to) {
  if (tensor.dtype() != DType::kFloat32) return tensor;
  const float lowest = to == DType::kFloat16 ? -65504 : -0x1.FEp127F;
  Tensor copy = tensor.clone();
  for (float& value : copy.data<float>()) {
    if (value <= kMasked && std::isfinite(value)) value = std::max(value, lowest);
    if (value == std::numeric_limits<float>::max()) value = -lowest;
  }
  round_floats(copy.data<float>().data(), copy.data<float>().data(), copy.size(), to);
  return copy;
}

}  // namespace opscope
