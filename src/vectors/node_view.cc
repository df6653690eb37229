#include "vectors/node_view.h"

#include <algorithm>
#include <cfloat>

#include "debug/capture/recompute.h"
#include "executor/executor_impl.h"

namespace opscope {
namespace {

bool is_coding(const Parameter& parameter) {
  return parameter.name.ends_with("_scale") || parameter.name.ends_with("_zero_point");
}

/// Either may be undefined.
SeenTensor coding_of(DType dtype, const Tensor& scale, const Tensor& zero) {
  SeenTensor coding{.scales = {1}, .zeros = {0}, .bits = 8 * static_cast<int>(size_of(dtype))};
  if (scale.defined()) {
    const Tensor floats = scale.cast(DType::kFloat32);
    coding.scales.assign(floats.data<float>().begin(), floats.data<float>().end());
  }
  if (zero.defined()) {
    const Tensor integers = zero.cast(DType::kInt64);
    coding.zeros.assign(integers.data<int64_t>().begin(), integers.data<int64_t>().end());
  }
  for (int64_t& each : coding.zeros)
    each += is_unsigned(dtype) ? signed_range(coding.bits).first : 0;
  for (const float each : coding.scales) {
    if (!(each >= FLT_MIN && each <= FLT_MAX))
      throw invalid("expected scales above 0, found {}", each);
  }
  return coding;
}

SeenTensor dequantized(const Tensor& integers, const Tensor& scale, const Tensor& zero, int axis) {
  SeenTensor seen = coding_of(integers.dtype(), scale, zero);
  const int rank = rank_of(integers.shape());
  seen.axis = axis < 0 ? std::max(axis + rank, 0) : axis;
  const auto along = [&](const Tensor& vector) {
    Tensor reals = vector.cast(DType::kFloat64);
    if (rank_of(vector.shape()) != 1) return reals;
    Shape shape(std::max(rank - seen.axis, 1), 1);
    shape[0] = vector.size();
    return reshaped(reals, vector.size() == 1 ? Shape{} : shape);
  };
  seen.values = integers.cast(DType::kFloat64);
  if (zero.defined()) seen.values = apply_op("Sub", {seen.values, along(zero)});
  if (scale.defined()) seen.values = apply_op("Mul", {seen.values, along(scale)});
  return seen;
}

}  // namespace

std::optional<Levels> SeenTensor::activation_levels(int wanted_bits) const {
  const bool fits = bits == wanted_bits && scales.size() == 1 && zeros.size() == 1 &&
                    (bits == 8 || zeros[0] == 0);
  return fits ? std::optional(Levels{scales, zeros[0]}) : std::nullopt;
}

NodeView::NodeView(DebugExecutor& executor, NodeId id)
    : executor_(executor), graph_(executor.impl().graph()), node_(graph_.nodes[id]) {
  const std::vector<Parameter>& list = node_.op->input_list;
  for (int i = 0; i < std::ssize(node_.inputs); ++i) {
    if (node_.inputs[i] != kNone && (i >= std::ssize(list) || !is_coding(list[i])))
      operands_.push_back(i);
  }
}

bool NodeView::is_quantized_op() const {
  return std::ranges::any_of(node_.op->input_list, is_coding) ||
         std::ranges::any_of(node_.op->output_list, is_coding);
}

Tensor NodeView::tensor(ValueId id) const { return executor_.get_tensor(name_of(id)); }

Tensor NodeView::input(int position) const {
  const bool given = position < std::ssize(node_.inputs) && node_.inputs[position] != kNone;
  return given ? tensor(node_.inputs[position]) : Tensor();
}

bool NodeView::is_constant(ValueId id) const {
  const Runner& runner = executor_.impl().runner();
  return known_value(runner, runner.frame().plan(), id) || runner.program().decides_shape[id];
}

std::optional<NodeView> NodeView::producer(int position) const {
  const NodeId id = graph_.values[node_.inputs[position]].producer;
  return id == kNone ? std::nullopt : std::optional(NodeView(executor_, id));
}

Tensor NodeView::named_input(const std::string& parameter) const {
  for (int i = 0; const Parameter& each : node_.op->input_list) {
    if (lower_case(each.name) == lower_case(parameter)) return input(i);
    ++i;
  }
  return {};
}

SeenTensor NodeView::seen(int position, int axis) const {
  const Tensor value = input(position);
  if (!is_float(value.dtype())) {
    const std::string& name = node_.op->input_list[position].name;
    return dequantized(value, named_input(name + "_scale"), named_input(name + "_zero_point"),
                       axis);
  }
  const std::optional<NodeView> source = producer(position);
  if (source && source->node().op->name == "DequantizeLinear" &&
      source->attrs().integer("block_size") == 0)
    return source->seen(0, static_cast<int>(source->attrs().integer("axis")));
  return {value.cast(DType::kFloat64)};
}

SeenTensor NodeView::output_coding(int output) const {
  const ValueId id = node_.outputs[output];
  if (const Tensor scale = named_input("y_scale"); scale.defined())
    return coding_of(graph_.values[id].dtype, scale, named_input("y_zero_point"));
  for (NodeId reader = 0; reader < std::ssize(graph_.nodes); ++reader) {
    if (graph_.nodes[reader].op->name == "QuantizeLinear" && graph_.nodes[reader].inputs[0] == id)
      return NodeView(executor_, reader).output_coding();
  }
  return {};
}

}  // namespace opscope
