// Which ops the fast element-wise kernels know.
#pragma once

#include "kernels/kernel.h"

namespace opscope {

/// The fast form of a one-input op, if it has one.
std::optional<Unary> unary_of(const std::string& op, const OpContext& context);

/// The same for a request, which may be for `fused::kUnary`.
std::optional<Unary> unary_of(const KernelRequest& request);

/// The fast form of a two-input op, if it has one.
std::optional<Binary> binary_of(const std::string& op);

/// The order in memory that suits an element-wise op's output: that of its first full-size input.
std::vector<int> elementwise_order(const KernelRequest& request);

/// Gives ONNX Runtime's FusedConv and FusedGemm the registry's kernels for our own fusions.
void add_fused_op_kernels(KernelRegistry& registry);

// The ops that `unary_of` and `binary_of` may know.
std::string unary_ops();
inline constexpr std::string_view kBinaryOps = "Add Sum Sub Mul Div Max Min PRelu";

}  // namespace opscope
