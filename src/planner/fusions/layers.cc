// The products of a language model's layers: with weights that stay in blocks, with a gate, and
// several on one input.
#include "planner/folding.h"
#include "planner/fusions/products.h"

namespace opscope {
namespace {

/// The group of a product of rows with constant weights, to which nothing but a constant is added.
std::optional<Group> layer_at(const Matcher& m, NodeId id) {
  if (id == kNone || !m.is_pending(id) || !(m.is_free(id) || m.is_open_product(id))) return {};
  const std::string& op = m.node(id).op->name;
  if (op != "MatMul" && op != "MatMulNBits") return {};
  Group group = m.group_of(id);
  const Operand& weights = m.stage()[group.inputs[1]];
  if (op == "MatMul" && (weights.shape.size() != 2 || element_count(weights.shape) == 0)) return {};
  for (const ValueId input : std::span(group.inputs).subspan(1)) {
    if (input != kNone && !m.stage()[input].constant) return {};
  }
  const bool has_residual = !group.fusion.empty() && group.inputs[fused::kResidual] != kNone;
  return has_residual ? std::nullopt : std::optional(std::move(group));
}

bool has_float_weights(const Matcher& m, const Group& layer) {
  return is_float(m.stage()[layer.inputs[1]].dtype);
}

/// Those that read what this one reads, itself included, and have weights of the same kind.
std::vector<Group> layers_beside(const Matcher& m, NodeId id) {
  constexpr std::size_t kMostReaders = 8;
  const std::optional<Group> own = layer_at(m, id);
  if (!own || (has_float_weights(m, *own) ? m.rounds_factors() : m.on_device())) return {};
  const std::vector<NodeId>& readers = m.stage().readers(own->inputs[0]);
  std::vector<Group> layers;
  for (auto reader = readers.rbegin(); readers.size() <= kMostReaders && reader != readers.rend();
       ++reader) {
    std::optional<Group> layer = layer_at(m, *reader);
    if (layer && layer->inputs[0] == own->inputs[0] &&
        has_float_weights(m, *layer) == has_float_weights(m, *own))
      layers.push_back(std::move(*layer));
  }
  return layers;
}

/// A group of these parts, whose nodes go into `chain`.
Group joined(const char* op, std::vector<Group> parts, Chain& chain) {
  Group whole{{}, {}, parts[0].main, op, {}};
  for (const Group& part : parts) {
    chain.nodes.insert(chain.nodes.end(), part.nodes.begin(), part.nodes.end());
    const std::size_t start = whole.inputs.size();
    whole.inputs.insert(whole.inputs.end(), part.inputs.begin(), part.inputs.end());
    whole.inputs.resize(start + fused::kLayerInputs, kNone);
    if (start > 0) whole.inputs[start] = kNone;
  }
  whole.parts = std::move(parts);
  return whole;
}

}  // namespace

/// DequantizeLinear of weights, and the MatMul that reads them.
void match_blocks(Matcher& m, NodeId id) {
  BoundStage& stage = m.stage();
  const NodeId source = m.sole_source(m.node(id).inputs[1]);
  const int64_t block = source == kNone ? 0 : weight_block_of(stage.program(), source);
  if (block == 0 || m.on_device() || !m.is_free(id)) return;
  const std::vector<ValueId>& stored = m.node(source).inputs;
  const Shape shape = stage[stored[0]].shape;
  // As [blocks, columns], which one value for each column, or for all, is broadcast to.
  const auto terms = [&](std::size_t input) {
    if (input >= stored.size() || stored[input] == kNone) return kNone;
    const Constant given = stage[stored[input]].constant;
    const Shape whole{ceil_div(shape[0], block), shape[1]};
    return stage.add_constant(std::make_shared<const Strided>(
        given->view({whole, broadcast_strides(given->shape, given->strides, whole), 0})));
  };
  Group group{{.block = block},
              {source},
              id,
              fused::kBlockMatMul,
              {m.node(id).inputs[0], stored[0], kNone, kNone, terms(1), terms(2)}};
  m.offer(std::move(group), m.extend({}, id));
}

/// Two layers on one input, each with any bias and activation, and the Mul of their results.
void match_gated(Matcher& m, NodeId id) {
  const NodeId gating = m.sole_reader(m.result_of(id));
  if (!m.is(gating, "Mul")) return;
  std::vector<Group> layers = layers_beside(m, id);
  std::erase_if(layers, [&](const Group& layer) {
    const Shape& shape = m.stage()[layer.outputs[0]].shape;
    return m.operand_beside(gating, "Mul", layer.outputs[0]) == kNone ||
           shape.back() != m.stage()[m.node(id).outputs[0]].shape.back() ||
           shape != m.stage()[m.node(layer.main).outputs[0]].shape;
  });
  if (layers.size() != 2) return;
  Chain chain = m.extend({}, gating);
  Group whole = joined(fused::kGated, std::move(layers), chain);
  whole.parts.push_back(Group::of(m.stage().graph(), gating));
  m.offer(std::move(whole), chain);
}

/// Layers on one input, such as Q, K and V. With float weights on the CPU only a few rows gain by
/// that, and more are better seen apart.
void match_siblings(Matcher& m, NodeId id) {
  constexpr int64_t kMostFloatRows = 8;
  std::vector<Group> layers = layers_beside(m, id);
  if (layers.size() < 2 || layers[0].main != id) return;
  const Shape& shape = m.stage()[layers[0].inputs[0]].shape;
  if (!m.on_device() && has_float_weights(m, layers[0]) &&
      product(shape, 0, rank_of(shape) - 1) > kMostFloatRows)
    return;
  Chain chain{layers[0].outputs[0]};
  Group whole = joined(fused::kSiblings, std::move(layers), chain);
  for (const Group& part : whole.parts) whole.outputs.push_back(part.outputs[0]);
  m.offer(std::move(whole), chain);
}

}  // namespace opscope
