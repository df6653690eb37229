// Float ops between DequantizeLinear and QuantizeLinear, done on the integers themselves.
#include <cmath>

#include "graph/ops/definitions.h"
#include "graph/ops/quantized.h"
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

/// An Add or a MaxPool, which gains nothing unless its result is quantized again.
void match_requantized(Matcher& m, Group group, Chain chain) {
  chain = m.then(chain, "QuantizeLinear");
  if (!chain) return;
  const BoundStage& stage = m.stage();
  const Quantized x = bypass(m, group, 0, Role::kActivations, chain);
  const Quantized y = quantized_by(m, chain.nodes.back(), Role::kActivations, chain);
  if (group.op == "Add") {
    const Quantized b = bypass(m, group, 1, Role::kActivations, chain);
    if (stage[group.inputs[0]].shape != stage[group.inputs[1]].shape)
      chain.block("needs an Add of two tensors of one shape");
    group.op = fused::kIntegerAdd;
    group.inputs = {x.value, x.scale, x.zero, b.value, b.scale, b.zero, y.scale, y.zero};
  } else if (chain.obstacle.empty()) {
    const auto same = [&](ValueId a, ValueId b) {
      return m.scalar(a) && m.scalar(a) == m.scalar(b);
    };
    const double scale = m.scalar(x.scale).value_or(0);
    if (!same(x.scale, y.scale) || !same(x.zero, y.zero) || !std::isnormal(scale) || scale < 0 ||
        stage[x.zero].dtype != stage[y.zero].dtype) {
      chain.block("needs the same constant, positive scale and zero point around a MaxPool");
    }
    group.inputs = {x.value};
  }
  m.offer(std::move(group), chain);
}

}  // namespace

void match_int8(Matcher& m, NodeId id) {
  const ResolvedNode& node = m.node(id);
  const std::string& op = node.op->name;
  const auto is_dequantized = [&](int input) {
    return dequantizer_of(m.stage().graph(), node.inputs[input]) != kNone;
  };
  const bool on_integers = op.ends_with("Integer");
  if (!on_integers && !(is_dequantized(0) && (op == "MaxPool" || is_dequantized(1)))) return;
  Chain chain = m.extend({}, id);
  if (m.on_device()) chain.block("runs only on the CPU");
  const auto match = on_integers                      ? match_scaled_product
                     : op == "Add" || op == "MaxPool" ? match_requantized
                                                      : match_dequantized_product;
  match(m, m.group_of(id), std::move(chain));
}

}  // namespace opscope
