// Layer normalisation over the last axis, as exporters write it before opset 17.
#include <algorithm>

#include "graph/ops/definitions.h"
#include "planner/fusions/matcher.h"

namespace opscope {
namespace {

bool averages_rows(const Matcher& m, NodeId id) {
  if (!m.is(id, "ReduceMean") || !m.node(id).source->attrs.flag("keepdims", true)) return false;
  const std::vector<bool> reduced = reduced_axes(m.stage().context(id));
  return std::count(reduced.begin(), reduced.end(), true) == 1 && reduced.back();
}

/// From the squares of the centred values to sqrt(their mean + epsilon).
Chain deviation_of(const Matcher& m, const Chain& squares, Group& group) {
  if (!averages_rows(m, m.sole_reader(squares))) return {};
  const Chain variance = m.extend(squares, m.sole_reader(squares));
  const NodeId add = m.sole_reader(variance);
  const std::optional<double> epsilon = m.scalar(m.operand_beside(add, "Add", variance.value));
  if (!epsilon) return {};
  group.epsilon = static_cast<float>(*epsilon);
  return m.then(m.extend(variance, add), "Sqrt");
}

/// Takes in the next node if it is `op` with one value for each column.
bool take_row(const Matcher& m, Chain& chain, std::string_view op, Group& group) {
  const NodeId next = m.sole_reader(chain);
  const ValueId row = m.operand_beside(next, op, chain.value);
  if (row == kNone || m.stage()[row].shape != Shape{m.stage()[chain.value].shape.back()})
    return false;
  group.inputs.push_back(row);
  chain = m.extend(chain, next);
  return true;
}

}  // namespace

std::optional<Group> match_layer_norm(Matcher& m, NodeId id) {
  if (!m.enabled("layer_norm") || !averages_rows(m, id)) return std::nullopt;
  const ValueId x = m.node(id).inputs[0];
  const Chain mean = m.extend({}, id);
  const NodeId centring = m.sole_reader(mean);
  if (m.stage()[x].dtype != DType::kFloat32 || m.operand_beside(centring, "Sub", x) != mean.value)
    return std::nullopt;
  const Chain centred = m.extend(mean, centring);
  const std::vector<NodeId>& readers = m.stage().readers(centred.value);
  for (std::size_t i = 0; i < readers.size() && readers.size() <= 3; ++i) {
    if (!m.is_near(m.operand_beside(readers[i], "Pow", centred.value), 2) &&
        m.operand_beside(readers[i], "Mul", centred.value) != centred.value) {
      continue;
    }
    Group group{{}, {}, id, fused::kLayerNorm, {x}, {}, "LayerNormalization"};
    const Chain deviation = deviation_of(m, m.extend(centred, readers[i]), group);
    const NodeId division = m.sole_reader(deviation);
    if (!deviation || m.operand_beside(division, "Div", centred.value) != deviation.value) break;
    Chain chain = m.extend(deviation, division);
    if (!m.only_readers(centred.value, chain.nodes) || !take_row(m, chain, "Mul", group)) break;
    take_row(m, chain, "Add", group);
    group.nodes = chain.nodes;
    group.outputs = {chain.value};
    return group;
  }
  return std::nullopt;
}

}  // namespace opscope
