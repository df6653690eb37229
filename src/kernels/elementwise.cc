#include "kernels/elementwise.h"

#include <cmath>

#include "kernels/clip.h"

namespace opscope {
namespace {

std::optional<Unary> clip_of(const OpContext& op) {
  const auto most = static_cast<float>(omitted_clip_bound(op.dtype(0)));
  Unary clip{Unary::kClip, op.attrs().real_or("min", -most), op.attrs().real_or("max", most)};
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

/// By op. The rows that have none are under "".
const std::map<std::string, Unary::Kind>& activation_kinds() {
#define OPSCOPE_ENTRY(kind, op, formula) {op, Unary::kind},
  static const std::map<std::string, Unary::Kind> kinds{OPSCOPE_ACTIVATIONS(OPSCOPE_ENTRY)};
#undef OPSCOPE_ENTRY
  return kinds;
}

}  // namespace

std::string unary_ops() {
  return strf("Relu Clip Pow {}{}", fused::kUnary, join(keys_of(activation_kinds()), " "));
}

std::optional<Unary> unary_of(const std::string& op, const OpContext& context) {
  const AttributeReader attrs = context.attrs();
  if (op == "Relu") return Unary{Unary::kClip, 0, INFINITY};
  if (op == "Clip") return clip_of(context);
  if (op == "Pow") return power_of(context);
  if (op == "Gelu" && attrs.text("approximate") == "tanh") return Unary{Unary::kGeluTanh};
  const auto found = activation_kinds().find(op);
  if (found == activation_kinds().end()) return std::nullopt;
  return Unary{found->second, attrs.real_or("alpha", 0),
               attrs.real_or(op == "Selu" ? "gamma" : "beta", 0)};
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
