// Float ops between DequantizeLinear and QuantizeLinear, done on the integers themselves.
#include <cmath>
#include <map>

#include "graph/ops/definitions.h"
#include "graph/ops/quantized.h"
#include "kernels/quantized.h"
#include "planner/fusions/matcher.h"

namespace opscope {
namespace {

/// The inputs of a DequantizeLinear or a QuantizeLinear between float32 and 8 bits.
struct Coded {
  NodeId node = kNone;
  ValueId value = kNone;
  ValueId scale = kNone;
  ValueId zero = kNone;
  int axis = -1;  ///< Of the scales, if there are several.

  explicit operator bool() const { return node != kNone; }
  bool is_plain() const { return node != kNone && axis < 0; }
};

Coded coded_by(const Matcher& m, NodeId id, ValueId bytes, ValueId floats) {
  const BoundStage& stage = m.stage();
  const OpContext op = stage.context(id);
  if (!(only(stage[bytes].dtype) & kBytes) || stage[floats].dtype != DType::kFloat32 ||
      op.dtype(1) != DType::kFloat32 || element_count(op.shape(0)) == 0 ||
      op.attrs().integer("block_size") != 0 || division_dtype(op) != DType::kFloat32) {
    return {};
  }
  const std::vector<ValueId>& inputs = m.node(id).inputs;
  return {id, inputs[0], inputs[1], op.has(2) ? inputs[2] : kNone,
          quantized_axis(op).size > 1 ? op.axis(1) : -1};
}

Coded source_of(const Matcher& m, ValueId id) {
  const NodeId node = dequantizer_of(m.stage().graph(), id);
  if (node == kNone ||
      (!m.is_in_stage(node) && m.stage().program().stage_of[node] != Program::kFolded))
    return {};
  return coded_by(m, node, m.node(node).inputs[0], id);
}

/// The QuantizeLinear with one scale that is the chain's only reader.
Coded sink_of(const Matcher& m, const Chain& chain) {
  const Chain longer = m.then(chain, "QuantizeLinear");
  const Coded sink = longer ? coded_by(m, longer.nodes.back(), longer.value, chain.value) : Coded{};
  return sink.is_plain() ? sink : Coded{};
}

Group finished(const Matcher& m, Group group, Chain chain, const Coded& sink,
               std::initializer_list<Coded> sources) {
  if (sink) chain = m.extend(std::move(chain), sink.node);
  group.nodes = std::move(chain.nodes);
  group.outputs = {chain.value};
  for (const Coded& source : sources) {
    if (!m.stage()[m.node(source.node).outputs[0]].constant) group.bypassed.push_back(source.node);
  }
  return group;
}

/// Whether the integer kernels are sure to take it: they cannot decline once a group has bypassed
/// a node.
bool suits_kernels(const Matcher& m, NodeId id, const Coded& w) {
  const OpContext op = m.stage().context(id);
  // The nodes mean float arithmetic, so a sum that could wrap in 32 bits is left to that.
  constexpr int64_t kMostDepth = INT32_MAX / (255 * 255);
  if ((m.is(id, "Conv") ? product(op.shape(1), 1, op.rank(1)) : matmul_geometry(op).k) > kMostDepth)
    return false;
  if (!m.is(id, "Conv")) {
    const int columns = op.attrs().flag("transB") ? 0 : op.rank(1) - 1;
    return op.attrs().real("alpha", 1) == 1 &&
           (w.axis < 0 || (w.axis == columns && op.rank(1) > 1));
  }
  const int64_t groups = op.attrs().integer("group", 1);
  const bool depthwise = groups == op.shape(0)[1] && groups == op.shape(1)[0] &&
                         element_count(op.shape(1)) <= groups * kMostIntegerTaps;
  return op.rank(0) <= 4 && w.axis <= 0 && (groups == 1 || depthwise) &&
         m.stage()[w.value].constant && (w.zero == kNone || m.stage()[w.zero].constant);
}

std::optional<Group> with_epilogue(Matcher& m, Group group, Chain chain, bool is_conv,
                                   std::initializer_list<Coded> sources) {
  group.op = is_conv ? fused::kIntegerConv : fused::kIntegerMatMul;
  chain = take_epilogue(m, group, std::move(chain), is_conv);
  if (!chain) return std::nullopt;
  const Coded sink = sink_of(m, chain);
  group.inputs[fused::kOutputScale] = sink.scale;
  group.inputs[fused::kOutputZero] = sink.zero;
  return finished(m, std::move(group), std::move(chain), sink, sources);
}

std::optional<Group> match_dequantized_product(Matcher& m, NodeId id) {
  Group group = Group::of(m.stage().graph(), id);
  const Coded x = source_of(m, group.inputs[0]);
  const Coded w = source_of(m, group.inputs[1]);
  if (!x.is_plain() || !w || !suits_kernels(m, id, w)) return std::nullopt;
  group.inputs.resize(fused::kIntegerInputs, kNone);
  group.inputs[0] = x.value;
  group.inputs[1] = w.value;
  group.inputs[fused::kScale] = w.scale;
  group.inputs[fused::kWeightZero] = w.zero;
  group.inputs[fused::kInputScale] = x.scale;
  group.inputs[fused::kInputZero] = x.zero;
  return with_epilogue(m, std::move(group), m.extend({}, id), m.is(id, "Conv"), {x, w});
}

/// As dynamic quantization writes it: the integer product, a Cast, and a Mul by the scales.
std::optional<Group> match_scaled_product(Matcher& m, NodeId id) {
  const Chain cast = m.then(m.extend({}, id), "Cast");
  const NodeId scaling = m.sole_reader(cast);
  const ValueId scale = m.operand_beside(scaling, "Mul", cast.value);
  const bool is_conv = m.is(id, "ConvInteger");
  if (scale == kNone || m.stage()[scale].dtype != DType::kFloat32 ||
      (is_conv && element_count(m.stage()[scale].shape) != 1))
    return std::nullopt;
  Group group = Group::of(m.stage().graph(), id);
  group.inputs.resize(fused::kIntegerInputs, kNone);
  group.inputs[fused::kInputZero] = std::exchange(group.inputs[2], kNone);
  group.inputs[fused::kWeightZero] = std::exchange(group.inputs[3], kNone);
  group.inputs[fused::kScale] = scale;
  return with_epilogue(m, std::move(group), m.extend(cast, scaling), is_conv, {});
}

std::optional<Group> match_sum(const Matcher& m, NodeId id) {
  const Coded a = source_of(m, m.node(id).inputs[0]);
  const Coded b = source_of(m, m.node(id).inputs[1]);
  const Coded y = sink_of(m, m.extend({}, id));
  if (!a.is_plain() || !b.is_plain() || !y || m.stage()[a.value].shape != m.stage()[b.value].shape)
    return std::nullopt;
  const Group group{{},
                    {},
                    id,
                    fused::kIntegerAdd,
                    {a.value, a.scale, a.zero, b.value, b.scale, b.zero, y.scale, y.zero},
                    {}};
  return finished(m, group, m.extend({}, id), y, {a, b});
}

std::optional<Group> match_pool(const Matcher& m, NodeId id) {
  const Coded x = source_of(m, m.node(id).inputs[0]);
  const Coded y = sink_of(m, m.extend({}, id));
  const auto same = [&](ValueId a, ValueId b) { return m.scalar(a) && m.scalar(a) == m.scalar(b); };
  if (!x.is_plain() || !y || !same(x.scale, y.scale) || !same(x.zero, y.zero) ||
      !std::isnormal(m.scalar(x.scale).value_or(0)) || m.scalar(x.scale) < 0 ||
      m.stage()[x.zero].dtype != m.stage()[y.zero].dtype) {
    return std::nullopt;
  }
  return finished(m, {{}, {}, id, "MaxPool", {x.value}, {}}, m.extend({}, id), y, {x});
}

}  // namespace

std::optional<Group> match_integer_op(Matcher& m, NodeId id) {
  if (m.on_device() || !m.enabled("int8")) return std::nullopt;
  const std::string& op = m.node(id).op->name;
  if (op == "Conv" || op == "MatMul" || op == "Gemm") return match_dequantized_product(m, id);
  if (op == "ConvInteger" || op == "MatMulInteger") return match_scaled_product(m, id);
  if (op == "Add") return match_sum(m, id);
  return op == "MaxPool" ? match_pool(m, id) : std::nullopt;
}

void absorb_dequantizers(const BoundStage& stage, std::vector<Group>& groups) {
  std::map<NodeId, std::vector<Group*>> bypassers;
  for (Group& group : groups) {
    for (const NodeId id : group.bypassed) bypassers[id].push_back(&group);
    std::vector<NodeId>& own = group.bypassed;
    own.erase(std::unique(own.begin(), own.end()), own.end());
  }
  for (Group& group : groups) {
    const auto found = bypassers.find(group.main);
    if (found == bypassers.end() || found->second.size() != stage.readers(group.outputs[0]).size())
      continue;
    Group& first = *found->second[0];
    std::erase(first.bypassed, group.main);
    first.nodes.insert(first.nodes.begin(), group.main);
    group.nodes.clear();
  }
  std::erase_if(groups, [](const Group& group) { return group.nodes.empty(); });
}

}  // namespace opscope
