// What follows a convolution or a matrix product, done while its result is still in registers.
// Each of these starts at the product, and appends to whatever group it is in so far.
#include "planner/fusions/products.h"

#include "graph/ops/decoders.h"
#include "kernels/batch_norm.h"
#include "kernels/elementwise.h"

namespace opscope {
namespace {

bool is_convolution(const Matcher& m, NodeId id) { return m.node(id).op->name.starts_with("Conv"); }

/// Whether an operand, broadcast to `result`, holds one value for each of the product's channels.
bool is_per_channel(const Matcher& m, NodeId product, ValueId operand, ValueId result) {
  const BoundStage& stage = m.stage();
  const Shape& own = stage[m.node(product).outputs[0]].shape;
  const Shape& shape = stage[operand].shape;
  const bool is_conv = is_convolution(m, product);
  const bool one_column = stage[m.node(product).inputs[1]].shape.size() == 1;
  const int64_t channels = is_conv ? own[1] : one_column ? 1 : own.back();
  const int from_end = is_conv ? rank_of(stage[result].shape) - 1 : 1;
  return rank_of(shape) >= from_end && shape[rank_of(shape) - from_end] == channels &&
         element_count(shape) == channels;
}

/// Where the next part would begin. A matrix product's rows stay rows under a Reshape, so a part
/// may lie beyond one.
Chain tail_of(const Matcher& m, NodeId id) {
  Chain tail{m.result_of(id)};
  if (!is_convolution(m, id) && m.sole_reader(tail.value) != kNone) {
    if (Chain reshaped = m.then(tail, "Reshape")) tail = std::move(reshaped);
  }
  require_plain_bias(m, id, tail);
  return tail;
}

/// Whether a user would call the node an activation, with or without a fast form.
bool is_activation(const ResolvedNode& node) {
  const Op& op = *node.op;
  return op.name == "Clip" || op.name == "PRelu" ||
         (op.elementwise && op.input_list.size() == 1 && !op.input_list[0].repeated &&
          op.output_list[0].type == "T");
}

}  // namespace

Group product_at(const Matcher& m, NodeId id) {
  Group group = m.group_of(id);
  if (!group.fusion.empty()) return group;
  if (m.node(id).op->name == "MatMulNBits") {
    using W = BlockedWeights;
    std::vector<ValueId> own = group.inputs;
    own.resize(W::kBias + 1, kNone);
    group.op = fused::kBlockMatMul;
    group.inputs = {own[W::kA], own[W::kB], own[W::kBias], kNone, own[W::kScales], own[W::kZeros]};
    return group;
  }
  group.op = is_convolution(m, id) ? fused::kConv : fused::kMatMul;
  group.inputs.resize(fused::kConvInputs, kNone);
  return group;
}

void require_plain_bias(const Matcher& m, NodeId product, Chain& chain) {
  const ResolvedNode& node = m.node(product);
  if (node.op->name != "Gemm") return;
  const ValueId c = node.inputs.size() > fused::kBias ? node.inputs[fused::kBias] : kNone;
  if (node.attrs().real_or("beta", 1) != 1 ||
      (c != kNone && !is_per_channel(m, product, c, node.outputs[0]))) {
    chain.block("needs a Gemm whose beta is 1 and whose C is one row");
  }
}

void match_bias(Matcher& m, NodeId id) {
  BoundStage& stage = m.stage();
  const Chain tail = tail_of(m, id);
  const auto is_bias = [&](ValueId value) {
    return stage[value].constant && is_per_channel(m, id, value, tail.value);
  };
  // Any other operand of the whole shape is a residual.
  Chain chain = m.then_if(tail, "Add", [&](ValueId value) {
    return is_bias(value) || stage[value].shape != stage[tail.value].shape;
  });
  if (!chain) return;
  Group group = product_at(m, id);
  const Operand& bias = stage[chain.operand];
  if (!is_per_channel(m, id, chain.operand, tail.value)) {
    chain.block("needs one value for each channel, got {}", bias.shape);
  } else if (!bias.constant) {
    chain.block("'{}' is not a constant", m.name(chain.operand));
  } else if (group.inputs[fused::kBias] != kNone) {
    chain.block("the {} has a bias already", m.node(id).op->name);
  } else {
    const Tensor values = bias.constant->dense();
    group.inputs[fused::kBias] = stage.add_constant(make_constant(
        Tensor::borrow(values.dtype(), {values.size()}, values.raw_data(), values.owner())));
  }
  m.offer(std::move(group), chain);
}

void match_batch_norm(Matcher& m, NodeId id) {
  BoundStage& stage = m.stage();
  Chain chain = m.then({m.result_of(id)}, "BatchNormalization");
  if (!chain) return;
  Group group = product_at(m, id);
  const ValueId bias = group.inputs[fused::kBias];
  const Constant bias_values = bias == kNone ? nullptr : stage[bias].constant;
  if (group.op != fused::kConv) {
    chain.block("is folded only into a float Conv");
  } else if (m.rounds_factors()) {
    chain.block("would change what the filters round to in bf16");
  } else if (!stage[group.inputs[1]].constant || (bias != kNone && !bias_values)) {
    chain.block("needs a Conv with constant weights and bias");
  } else if (const auto affine = batch_norm_affine(stage.context(chain.nodes[0]), bias_values)) {
    group.inputs[fused::kScale] = stage.add_constant(affine->scale);
    group.inputs[fused::kBias] = stage.add_constant(affine->shift);
  } else {
    chain.block("needs constant statistics for each channel");
  }
  m.offer(std::move(group), chain);
}

void match_residual(Matcher& m, NodeId id) {
  const Chain tail = tail_of(m, id);
  const auto is_whole = [&](ValueId value) {
    return m.stage()[value].shape == m.stage()[tail.value].shape;
  };
  Chain chain = m.then_if(tail, "Add", is_whole);
  if (!chain) chain = m.then_if(tail, "Sum", is_whole);
  if (!chain) return;
  Group group = product_at(m, id);
  group.inputs[fused::kResidual] = chain.operand;
  m.offer(std::move(group), chain);
}

/// One that is written as several nodes comes first, since its first node may be an activation too.
void match_activation(Matcher& m, NodeId id) {
  Chain chain = tail_of(m, id);
  const ValueId x = chain.value;
  const auto offer = [&](const Unary& function) {
    Group group = product_at(m, id);
    group.activation = function;
    m.offer(std::move(group), chain);
  };
  for (const Fusion& fusion : fusion_table()) {
    if (!fusion.find_activation) continue;
    SplitActivation split;
    const auto starts_it = [&](NodeId start) {
      split = fusion.find_activation(m, x, start);
      return split.chain.value != kNone;
    };
    if (m.reader(chain, starts_it) == kNone) continue;
    if (!split.chain.obstacle.empty() || !m.enabled(fusion)) return;  // Its own row will say so.
    for (const NodeId node : split.chain.nodes) chain.nodes.push_back(node);
    chain.value = split.chain.value;
    return offer(split.function);
  }

  const NodeId sole = m.sole_reader(x);
  const NodeId next = m.reader(chain, [&](NodeId reader) {
    return m.node(reader).inputs[0] == x && (reader == sole || is_activation(m.node(reader)));
  });
  if (next == kNone) return;
  const std::string& op = m.node(next).op->name;
  const std::optional<Unary> function = unary_of(op, m.stage().context(next));
  if (!function && !is_activation(m.node(next))) return;
  chain = m.extend(std::move(chain), next);
  if (!function)
    chain.block("has no fast form of {}{}", op, op == "Clip" ? " with computed bounds" : "");
  offer(function.value_or(Unary{}));
}

}  // namespace opscope
