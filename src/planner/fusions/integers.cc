// Float ops between DequantizeLinear and QuantizeLinear, done on the integers themselves.
#include <cmath>

#include "graph/ops/definitions.h"
#include "graph/ops/quantized.h"
#include "graph/ops/sampling.h"
#include "kernels/elementwise.h"
#include "kernels/quantized.h"
#include "planner/fusions/products.h"

namespace opscope {
namespace {

/// The inputs of a DequantizeLinear or a QuantizeLinear.
struct Quantized {
  NodeId node = kNone;
  ValueId value = kNone;
  ValueId scale = kNone;
  ValueId zero = kNone;
  int axis = -1;  ///< Of the scales, if there are several.
};

enum class Role : std::uint8_t { kActivations, kWeights };

/// Blocks the chain unless the node converts between float32 and 8 bits as the kernels do.
Quantized quantized_by(const Matcher& m, NodeId id, Role role, Chain& chain) {
  const BoundStage& stage = m.stage();
  const ResolvedNode& node = m.node(id);
  const ValueId zero = node.inputs.size() > 2 ? node.inputs[2] : kNone;
  Quantized found{id, node.inputs[0], node.inputs[1], zero};
  if (const int at = stage.program().stage_of[id]; at != stage.index() && at != Program::kFolded) {
    chain.block("{} runs before a shape that the run computes", node.label());
    return found;
  }
  const OpContext op = stage.context(id);
  const char* what = role == Role::kWeights ? "weights" : "activations";
  DType integers = op.dtype(0);
  DType floats = stage[node.outputs[0]].dtype;
  if (node.op->name == "QuantizeLinear") std::swap(integers, floats);
  if (!(only(integers) & kBytes)) chain.block("needs 8-bit {}, got {}", what, integers);
  for (const DType dtype : {floats, op.dtype(1), division_dtype(op)}) {
    if (dtype != DType::kFloat32) chain.block("needs float32 scales and values, got {}", dtype);
  }
  if (element_count(op.shape(0)) == 0) chain.block("needs {} that are not empty", what);
  if (op.attrs().integer("block_size") != 0) chain.block("cannot take {} with block scales", what);
  if (chain.obstacle.empty() && quantized_axis(op).size > 1) found.axis = op.axis();
  if (found.axis >= 0 && role == Role::kActivations)
    chain.block("needs one scale for the activations, got one for each index of an axis");
  return found;
}

/// Has the group read past the DequantizeLinear of an input, unless that was folded.
Quantized bypass(const Matcher& m, Group& group, int input, Role role, Chain& chain) {
  const ValueId id = m.node(group.main).inputs[input];
  const NodeId node = dequantizer_of(m.stage().graph(), id);
  if (!m.stage()[id].constant) group.bypassed.push_back(node);
  return quantized_by(m, node, role, chain);
}

/// The integer kernels cannot decline once a group has bypassed a node, so their limits are here.
void require_kernel(const Matcher& m, NodeId id, const Quantized& w, Chain& chain) {
  const OpContext op = m.stage().context(id);
  const bool is_conv = m.is(id, "Conv");
  // The nodes mean float arithmetic, so a sum that could wrap in 32 bits is left to that.
  constexpr int64_t kMostDepth = INT32_MAX / (255 * 255);
  const int64_t depth = is_conv ? product(op.shape(1), 1, op.rank(1)) : matmul_geometry(op).k;
  if (depth > kMostDepth)
    chain.block("needs sums of at most {} products, got {}", kMostDepth, depth);
  const int channel_axis = is_conv || op.attrs().is_set("transB") ? 0 : op.rank(1) - 1;
  if (w.axis >= 0 && (w.axis != channel_axis || op.rank(1) == 1))
    chain.block("needs one scale for the weights, or one for each output channel");
  if (!is_conv) {
    if (op.attrs().real_or("alpha", 1) != 1) chain.block("needs a Gemm whose alpha is 1");
    return require_plain_bias(m, id, chain);
  }
  const int64_t groups = op.attrs().integer("group");
  const bool depthwise = groups == op.shape(0)[1] && groups == op.shape(1)[0] &&
                         element_count(op.shape(1)) <= groups * kMostIntegerTaps;
  if (op.rank(0) > 4) chain.block("needs a Conv in one or two dimensions");
  if (groups != 1 && !depthwise)
    chain.block("needs one group, or a depthwise window of at most {} elements", kMostIntegerTaps);
  if (!m.stage()[w.value].constant || (w.zero != kNone && !m.stage()[w.zero].constant))
    chain.block("needs a Conv with constant weights");
}

/// Offers the product, then each part of an epilogue, then a QuantizeLinear.
void offer_integer_product(Matcher& m, Group group, const Chain& chain) {
  const NodeId id = group.main;
  group.op = group.op.starts_with("Conv") ? fused::kIntegerConv : fused::kIntegerMatMul;
  if (!m.offer(std::move(group), chain)) return;
  for (const Fusion& fusion : fusion_table()) {
    if (fusion.is_epilogue) m.apply(fusion, id);
  }
  Chain sink = m.then({m.result_of(id)}, "QuantizeLinear");
  if (!sink) return;
  const Quantized y = quantized_by(m, sink.nodes[0], Role::kActivations, sink);
  Group longer = m.group_of(id);
  longer.inputs[fused::kOutputScale] = y.scale;
  longer.inputs[fused::kOutputZero] = y.zero;
  m.offer(std::move(longer), sink);
}

void match_dequantized_product(Matcher& m, Group group, Chain chain) {
  const Quantized x = bypass(m, group, 0, Role::kActivations, chain);
  const Quantized w = bypass(m, group, 1, Role::kWeights, chain);
  if (chain.obstacle.empty()) require_kernel(m, group.main, w, chain);
  group.inputs.resize(fused::kIntegerInputs, kNone);
  group.inputs[0] = x.value;
  group.inputs[1] = w.value;
  group.inputs[fused::kScale] = w.scale;
  group.inputs[fused::kWeightZero] = w.zero;
  group.inputs[fused::kInputScale] = x.scale;
  group.inputs[fused::kInputZero] = x.zero;
  offer_integer_product(m, std::move(group), chain);
}

/// As dynamic quantization writes it: the integer product, a Cast, and a Mul by the scales.
void match_scaled_product(Matcher& m, Group group, Chain chain) {
  chain = m.then_if(m.then(chain, "Cast"), "Mul", [](ValueId) { return true; });
  if (!chain) return;
  const Operand& scale = m.stage()[chain.operand];
  if (scale.dtype != DType::kFloat32) chain.block("needs float32 scales, got {}", scale.dtype);
  if (group.op == "ConvInteger" && element_count(scale.shape) != 1)
    chain.block("needs one scale for a ConvInteger, got {}", scale.shape);
  group.inputs.resize(fused::kIntegerInputs, kNone);
  group.inputs[fused::kInputZero] = std::exchange(group.inputs[2], kNone);
  group.inputs[fused::kWeightZero] = std::exchange(group.inputs[3], kNone);
  group.inputs[fused::kScale] = chain.operand;
  offer_integer_product(m, std::move(group), chain);
}

/// Whether the node only chooses among its first input's elements.
bool only_picks(const Matcher& m, NodeId id) {
  const Op& op = *m.node(id).op;
  if (op.name == "Resize" || op.name == "Upsample") {
    const OpContext context = m.stage().context(id);
    const AttributeReader attrs = resize_attrs(context);
    return attrs.text("mode") == "nearest" &&
           attrs.text("coordinate_transformation_mode") != "tf_crop_and_resize";
  }
  return op.name == "MaxPool" || (op.view && !op.is_view && op.name != "Expand");
}

/// Whether the two have the same constant zero point and positive scale.
bool have_one_code(const Matcher& m, const Quantized& a, const Quantized& b) {
  const auto same = [&](ValueId x, ValueId y) { return m.scalar(x) && m.scalar(x) == m.scalar(y); };
  const double scale = m.scalar(a.scale).value_or(0);
  return std::isnormal(scale) && scale > 0 && same(a.scale, b.scale) && same(a.zero, b.zero) &&
         m.stage()[a.zero].dtype == m.stage()[b.zero].dtype;
}

/// Such a node runs on the levels themselves, if they mean the same before and after it.
void match_picking(Matcher& m, Group group, Chain chain) {
  const Quantized x = bypass(m, group, 0, Role::kActivations, chain);
  const Quantized y = quantized_by(m, chain.nodes.back(), Role::kActivations, chain);
  if (chain.obstacle.empty() && !have_one_code(m, x, y)) {
    chain.block("needs the same constant, positive scale and zero point around a {}", group.op);
  }
  if (m.node(group.main).op->view) group.op = fused::kIntegerView;
  group.inputs[0] = x.value;
  m.offer(std::move(group), chain);
}

/// A node that computes on the values of its first `operands` inputs.
void match_requantized(Matcher& m, Group group, Chain chain, const char* op, int operands) {
  group.op = op;
  group.inputs.clear();
  for (int i = 0; i < operands; ++i) {
    const Quantized x = bypass(m, group, i, Role::kActivations, chain);
    group.inputs.insert(group.inputs.end(), {x.value, x.scale, x.zero});
  }
  const Quantized y = quantized_by(m, chain.nodes.back(), Role::kActivations, chain);
  group.inputs.insert(group.inputs.end(), {y.scale, y.zero});
  m.offer(std::move(group), chain);
}

/// x * f(x), where f(x) is quantized on its way, as Swish is: still one table of x's levels.
bool offer_gated(Matcher& m, Group group, Chain chain) {
  const ResolvedGraph& graph = m.stage().graph();
  const ValueId input = group.inputs[0];
  const NodeId rounding = chain.nodes.back();
  const Chain gate = m.then(chain, "DequantizeLinear");
  chain = m.then(m.then_with(gate, "Mul", input), "QuantizeLinear");
  if (!chain) return false;
  const Quantized x = bypass(m, group, 0, Role::kActivations, chain);
  group.bypassed.insert(group.bypassed.end(), group.bypassed.size(), dequantizer_of(graph, input));
  const Quantized there = quantized_by(m, rounding, Role::kActivations, chain);
  const Quantized back = quantized_by(m, gate.nodes.back(), Role::kActivations, chain);
  const Quantized y = quantized_by(m, chain.nodes.back(), Role::kActivations, chain);
  if (!chain.obstacle.empty() || !have_one_code(m, there, back)) return false;
  group.op = fused::kIntegerUnary;
  group.inputs = {x.value, x.scale, x.zero, y.scale, y.zero, there.scale, there.zero};
  return m.offer(std::move(group), chain);
}

/// Any op but a product, which gains nothing unless its result is quantized again.
void match_other(Matcher& m, Group group, Chain chain, int dequantized) {
  constexpr int64_t kMostAveraged = (1 << 24) / 255;  // So that the sum is exact in float32.
  chain = m.then(chain, "QuantizeLinear");
  if (!chain) return;
  const std::string op = group.op;
  const OpContext context = m.stage().context(group.main);
  if (only_picks(m, group.main)) return match_picking(m, std::move(group), chain);
  if (const std::optional<Unary> function = unary_of(op, context)) {
    group.activation = *function;
    if (offer_gated(m, group, chain)) return;
    return match_requantized(m, std::move(group), chain, fused::kIntegerUnary, 1);
  }
  if (dequantized < context.input_count()) return;
  if (op == "AveragePool" || op == "GlobalAveragePool") {
    if (context.rank(0) < 3 || context.rank(0) > 4 ||
        product(context.shape(0), 2, context.rank(0)) > kMostAveraged)
      chain.block("needs a pool over one or two axes, of at most {} elements", kMostAveraged);
    match_requantized(m, std::move(group), chain, fused::kIntegerAverage, 1);
  } else if (op == "Add" || op == "Sub" || op == "Mul" || op == "Concat") {
    match_requantized(m, std::move(group), chain,
                      op == "Concat" ? fused::kIntegerConcat : fused::kIntegerBinary, dequantized);
  }
}

}  // namespace

void match_int8(Matcher& m, NodeId id) {
  const ResolvedNode& node = m.node(id);
  const std::string& op = node.op->name;
  int dequantized = 0;  // How many inputs are, from the first on.
  while (dequantized < std::ssize(node.inputs) && node.inputs[dequantized] != kNone &&
         dequantizer_of(m.stage().graph(), node.inputs[dequantized]) != kNone)
    ++dequantized;
  const bool on_integers = op == "ConvInteger" || op == "MatMulInteger";
  if (!on_integers && dequantized == 0) return;
  Chain chain = m.extend({}, id);
  if (m.on_device()) chain.block("runs only on the CPU");
  if (on_integers) return match_scaled_product(m, m.group_of(id), std::move(chain));
  if (op != "Conv" && op != "MatMul" && op != "Gemm")
    return match_other(m, m.group_of(id), std::move(chain), dequantized);
  if (dequantized >= 2) match_dequantized_product(m, m.group_of(id), std::move(chain));
}

}  // namespace opscope
