// Convolutions and products into which ONNX Runtime's optimisers have folded their neighbours.
#include <algorithm>

#include "graph/ops/microsoft.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

Part with_fused_activation(Composite& c, const Part& y) {
  const Node activation = fused_activation(c.attrs());
  return activation.op == "Identity" ? y : c(activation.op, {y}, activation.attrs);
}

/// `transBatch` moves the first axis to just before the last, and then `trans` swaps the last two.
Parts fused_matmul(Composite& c) {
  const auto operand = [&](int input, const std::string& letter) {
    Part x = c.in(input);
    const bool moves_batch = c.attrs().is_set("transBatch" + letter);
    if (moves_batch) c.op.expect_rank(input, 3);
    if (x.rank() < 2) return x;
    Ints order = axes_from(0, x.rank());
    if (moves_batch) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (c.attrs().flag("trans" + letter)) std::swap(order.back(), order[x.rank() - 2]);
    return c.transpose(x, order);
  };
  const Part y = c("MatMul", {operand(0, "A"), operand(1, "B")});
  const float alpha = c.attrs().real("alpha");
  return {alpha == 1 ? y : c.with("Mul", y, alpha)};
}

Parts fused_gemm(Composite& c) {
  for (const int input : {0, 1}) c.op.expect_rank(input, 2, 2);
  const Attributes attrs =
      c.attrs().all_but({"activation", "activation_alpha", "activation_beta", "activation_gamma"});
  return {with_fused_activation(c, c("Gemm", {c.in(0), c.in(1), c.in(2)}, attrs))};
}

}  // namespace

Node fused_activation(const AttributeReader& attrs) {
  Node node{.op = attrs.text_or("activation", "")};
  if (node.op.empty()) node.op = "Identity";
  const Op* op = find_op("", node.op);
  if (node.op != "Identity" && (!op || !op->elementwise || op->name != node.op))
    throw unsupported("attribute 'activation': expected an element-wise op, found '{}'", node.op);
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (attrs.has("activation_" + name)) node.attrs.set(name, attrs.real("activation_" + name));
  }
  const std::vector<double> values = attrs.reals("activation_params");
  const auto names = node.op == "Clip" ? std::array{"min", "max"} : std::array{"alpha", "beta"};
  const std::size_t count = node.op == "LeakyRelu"                          ? 1
                            : node.op == "Clip" || node.op == "HardSigmoid" ? 2
                                                                            : 0;
  // The others take none, and ONNX Runtime passes over any that they are given.
  if (count == 0 || !attrs.has("activation_params")) return node;
  if (values.size() != count) {
    throw invalid("attribute 'activation_params': expected {} for {}, found {}",
                  count_of(count, "value"), node.op, values.size());
  }
  for (std::size_t i = 0; i < count; ++i) node.attrs.set(names[i], values[i]);
  return node;
}

Part fused_conv(Composite& c, const Part& x, const Part& w, const Part& z) {
  const Part y = c("Conv", {x, w, c.in(2)}, c.attrs().all_but({"activation", "activation_params"}));
  if (z && z.shape != y.shape)
    throw invalid("expected input 3 to have the output's shape, {}; found {}", y.shape, z.shape);
  return with_fused_activation(c, c.maybe("Add", y, z));
}

void define_microsoft_fused_ops(OpDefs& ops) {
  const auto add = adder(ops, kFloats, kMicrosoftDomain);
  const std::string scaled = "alpha:float=1 transA:int=0 transB:int=0";
  add("FusedMatMul", "A:T B:T -> Y:T", scaled + " transBatchA:int=0 transBatchB:int=0",
      fused_matmul);
  add("TransposeMatMul", "A:T B:T -> Y:T", scaled, fused_matmul);
  add("FusedGemm", "A:T B:T C?:T -> Y:T",
      scaled +
          " beta:float=1 activation?:string activation_alpha?:float activation_beta?:float "
          "activation_gamma?:float",
      fused_gemm);
  add("GemmFastGelu", "X:T W:T bias?:T -> Y:T", "", [](Composite& c) -> Parts {
    const Part y = c.maybe("Add", c("MatMul", {c.in(0), c.in(1)}), c.in(2));
    return {c("Gelu", {y}, {{"approximate", "tanh"}})};
  });

  const std::string activated = strf("{} {}", kConvAttrs, kActivationAttrs);
  add("FusedConv", "X:T W:T B?:T Z?:T -> Y:T", activated,
      [](Composite& c) { return Parts{fused_conv(c, c.in(0), c.in(1), c.in(3))}; });
  // Only the second has its filters channels-last too.
  add("NhwcFusedConv", "X:T W:T B?:T Z?:T -> Y:T", activated, [](Composite& c) -> Parts {
    const Part z = c.op.has(3) ? to_channels_first(c, c.in(3)) : Part{};
    return {to_channels_last(c, fused_conv(c, to_channels_first(c, c.in(0)), c.in(1), z))};
  });
  add("NhwcConv", "X:T W:T B?:T -> Y:T", kConvAttrs, [](Composite& c) -> Parts {
    const Part x = to_channels_first(c, c.in(0));
    return {to_channels_last(c, fused_conv(c, x, to_channels_first(c, c.in(1)), {}))};
  });
  adder(ops, kBytes,
        kMicrosoftDomain)("NhwcMaxPool", "x:T -> y:T", kPoolAttrs, [](Composite& c) -> Parts {
    return {to_channels_last(c, c("MaxPool", {to_channels_first(c, c.in(0))}, c.attrs().all()))};
  });
}

}  // namespace opscope
