#include "kernels/elementwise.h"

#include <cmath>

#include "kernels/clip.h"

namespace opscope {
namespace {

std::optional<Unary> clip_of(const OpContext& op) {
  const auto most = static_cast<float>(omitted_clip_bound(op.dtype(0)));
  Unary clip{Unary::kClip, op.attrs().real("min", -most), op.attrs().real("max", most)};
  for (const int bound : {1, 2}) {
    if (!op.has(bound)) continue;
    if (!op.inputs[bound].constant) return std::nullopt;
    (bound == 1 ? clip.alpha : clip.beta) = static_cast<float>(op.scalar(bound));
  }
  return clip;
}

std::optional<Unary> power_of(const OpContext& op) {
  if (!op.inputs[1].constant || element_count(op.shape(1)) != 1 || op.rank(1) > op.rank(0)) {
    return std::nullopt;
  }
  if (op.scalar(1) == 2) return Unary{Unary::kSquare};
  if (op.scalar(1) == 3) return Unary{Unary::kCube};
  return std::nullopt;
}

}  // namespace

std::optional<Unary> unary_of(const std::string& op, const OpContext& context) {
  static const std::map<std::string, Unary::Kind> plain{
      {"HardSwish", Unary::kHardSwish},
      {"Sigmoid", Unary::kSigmoid},
      {"Tanh", Unary::kTanh},
      {"Erf", Unary::kErf},
      {"Exp", Unary::kExp},
      {"Log", Unary::kLog},
      {"Sqrt", Unary::kSqrt},
      {"Reciprocal", Unary::kReciprocal},
      {"Neg", Unary::kNeg},
      {"Abs", Unary::kAbs},
  };
  if (const auto found = plain.find(op); found != plain.end()) return Unary{found->second};
  const Attributes& attrs = context.attrs();
  if (op == "Relu") return Unary{Unary::kClip, 0, INFINITY};
  if (op == "Clip") return clip_of(context);
  if (op == "Pow") return power_of(context);
  if (op == "LeakyRelu") return Unary{Unary::kLeakyRelu, attrs.real("alpha", 0.01F)};
  if (op == "Swish") return Unary{Unary::kSwish, attrs.real("alpha", 1)};
  if (op == "HardSigmoid") {
    return Unary{Unary::kHardSigmoid, attrs.real("alpha", 0.2F), attrs.real("beta", 0.5F)};
  }
  if (op == "Gelu") {
    return Unary{attrs.text("approximate") == "tanh" ? Unary::kGeluTanh : Unary::kGelu};
  }
  return std::nullopt;
}

std::optional<Unary> unary_of(const KernelRequest& request) {
  return request.op == fused::kUnary ? request.activation : unary_of(request.op, request);
}

std::optional<Binary> binary_of(const std::string& op) {
  static const std::map<std::string, Binary> known{
      {"Add", Binary::kAdd}, {"Sum", Binary::kAdd},     {"Sub", Binary::kSub},
      {"Mul", Binary::kMul}, {"Div", Binary::kDiv},     {"Max", Binary::kMax},
      {"Min", Binary::kMin}, {"PRelu", Binary::kPRelu},
  };
  const auto found = known.find(op);
  if (found == known.end()) return std::nullopt;
  return found->second;
}

std::vector<int> elementwise_order(const KernelRequest& request) {
  const Shape& shape = request.output_shape();
  for (const Operand& input : request.inputs) {
    if (input.present && input.shape == shape) return memory_order(shape, input.strides);
  }
  return memory_order(shape, row_major(shape));
}

}  // namespace opscope
