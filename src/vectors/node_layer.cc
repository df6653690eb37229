// Turning a model's node into a layer: its layouts, its window, and the model's own scales.
#include <algorithm>
#include <numeric>

#include "graph/ops/definitions.h"
#include "runtime/elements.h"
#include "vectors/layer.h"
#include "vectors/node_view.h"

namespace opscope {
namespace {

std::optional<Layer::Op> layer_op(const Op& op) {
  if (op.domain == "com.microsoft.nchwc") return std::nullopt;  // Its channels lie in blocks.
  const std::initializer_list<std::pair<Layer::Op, std::string_view>> table{
      {Layer::kConv, "Conv QLinearConv ConvInteger"},
      {Layer::kFullyConnected,
       "MatMul Gemm QLinearMatMul MatMulInteger QGemm MatMulIntegerToFloat DynamicQuantizeMatMul"},
      {Layer::kAveragePool,
       "AveragePool GlobalAveragePool ReduceMean QLinearAveragePool QLinearGlobalAveragePool"},
      {Layer::kMaxPool, "MaxPool GlobalMaxPool"},
      {Layer::kAdd, "Add QLinearAdd"},
      {Layer::kMul, "Mul QLinearMul"},
      {Layer::kSoftmax, "Softmax QLinearSoftmax"}};
  for (const auto& [kind, names] : table) {
    if (!op.custom && std::ranges::count(split(names, ' '), op.name) > 0) return kind;
  }
  return std::nullopt;
}

/// From [N, C, W] or [N, C, H, W].
Tensor channels_last_image(const Tensor& x) {
  return transposed(rank_of(x.shape()) == 3 ? reshaped(x, {0, 0, 1, -1}) : x, {0, 2, 3, 1});
}

Tensor scaled(const Tensor& values, double factor) {
  return apply_op("Mul", {values, Tensor::from({}, {factor})});
}

/// Each `read` function returns whether the node has such a form.
class LayerReader {
 public:
  LayerReader(const NodeView& view, const VectorArithmetic& arithmetic) : view_(view) {
    layer.arithmetic = arithmetic;
  }

  bool read() {
    const std::optional<Layer::Op> op = layer_op(*view_.node().op);
    if (!op) return false;
    layer.op = *op;
    const Tensor first = view_.input(0);
    const bool is_coded =
        (only(first.dtype()) & kBytes) && (view_.is_quantized_op() || *op == Layer::kMaxPool);
    if ((!is_float(first.dtype()) && !is_coded) || first.size() == 0 ||
        view_.tensor(view_.node().outputs[0]).size() == 0)
      return false;
    x_ = view_.seen(0, -2);
    layer.inputs.push_back(activation(x_, "the input"));
    if (*op == Layer::kConv) return read_conv();
    if (*op == Layer::kFullyConnected) return read_fully_connected();
    if (layer.is_pool()) return read_pool();
    return *op == Layer::kSoftmax ? read_softmax() : read_pair();
  }

  RealTensor activation(const SeenTensor& seen, const char* what) {
    const std::optional<Levels> levels = seen.activation_levels(layer.arithmetic.activation_bits);
    if (!levels && seen.bits == layer.arithmetic.activation_bits)
      warnings.push_back(strf(
          "{} was calibrated anew, because integer-only kernels cannot take the model's scales",
          what));
    if (seen.values.defined() && std::ranges::any_of(seen.values.data<double>(), is_off_scale))
      warnings.push_back(strf("{} has masked or infinite values, which saturate", what));
    return {seen.values, levels};
  }

  Layer layer;
  std::vector<std::string> warnings;

 private:
  Tensor& x() { return layer.inputs[0].values; }

  /// The padding after each axis is just what the last window needs.
  void set_window(Window w) {
    if (w.rank() == 1) {
      for (Ints* list : {&w.input, &w.output, &w.kernel, &w.strides, &w.dilations})
        list->insert(list->begin(), 1);
      for (Ints* list : {&w.pads_begin, &w.pads_end}) list->insert(list->begin(), 0);
    }
    if (view_.attrs().is_set("count_include_pad")) {  // The op leaves padding out of its averages.
      x() =
          apply_op("Pad", {x(), Tensor::from<int64_t>({8}, {0, w.pads_begin[0], w.pads_begin[1], 0,
                                                            0, w.pads_end[0], w.pads_end[1], 0})});
      w.input = {x().shape()[1], x().shape()[2]};
      w.pads_begin = {0, 0};
    }
    Ints pads = w.pads_begin;
    for (const int axis : {0, 1}) {
      const int64_t reach =
          (w.output[axis] - 1) * w.strides[axis] + (w.kernel[axis] - 1) * w.dilations[axis] + 1;
      pads.push_back(std::max<int64_t>(reach - w.input[axis] - pads[axis], 0));
    }
    layer.window = {{"strides", w.strides}, {"pads", pads}};
    layer.is_pool() ? layer.window.set("kernel_shape", w.kernel)
                    : layer.window.set("dilations", w.dilations);
  }

  Window window_over(const Shape& input, const Ints& kernel) const {
    return make_window(view_.node().context(), {input.begin() + 2, input.end()}, kernel);
  }

  /// Keeps the model's scales if they are symmetric, and vary only by output channel.
  void set_weights(const SeenTensor& seen, int axis, const Tensor& arranged) {
    layer.weights.values = arranged;
    const bool per_channel = seen.scales.size() > 1;
    if (seen.bits != layer.arithmetic.weight_bits ||
        layer.arithmetic.per_channel.value_or(per_channel) != per_channel)
      return;
    if (std::ranges::count(seen.zeros, 0) == std::ssize(seen.zeros) &&
        (!per_channel ||
         (seen.axis == axis && std::ssize(seen.scales) == seen.values.shape()[axis]))) {
      layer.weights.levels = Levels{seen.scales};
    } else {
      warnings.emplace_back(
          "the weights were quantized anew, because integer-only kernels need symmetric scales by "
          "output channel");
    }
  }

  bool read_bias(const SeenTensor& weights, int64_t filters) {
    if (view_.operands().size() < 3) return true;
    const int position = view_.operands()[2];
    const Tensor stored = view_.input(position);
    if (stored.size() != 1 && (stored.size() != filters || stored.shape().back() != filters))
      return false;
    layer.bias = expanded(reshaped(view_.seen(position).values, {-1}), {filters});
    if (is_float(stored.dtype())) {
      layer.bias = scaled(layer.bias, view_.attrs().real_or("beta", 1));
      return true;
    }
    for (int64_t i = 0; double& value : layer.bias.data<double>())
      value *= x_.scales[0] * Levels{weights.scales}.scale(i++) * view_.attrs().real_or("alpha", 1);
    return true;
  }

  void put_channels_first() {
    if (view_.attrs().is_set("channels_last"))
      x() = transposed(x(), rank_of(x().shape()) == 3 ? Ints{0, 2, 1} : Ints{0, 3, 1, 2});
  }

  bool read_conv() {
    const SeenTensor weights = view_.seen(view_.operands()[1]);
    const Shape& shape = weights.values.shape();
    if (shape.size() > 4) return false;
    put_channels_first();
    const Window window = window_over(x().shape(), {shape.begin() + 2, shape.end()});
    x() = channels_last_image(x());
    set_window(window);
    const Tensor filters = channels_last_image(weights.values);
    if (shape[1] == 1 && view_.attrs().integer("group") > 1) layer.op = Layer::kDepthwise;
    set_weights(weights, 0, layer.op == Layer::kConv ? filters : transposed(filters, {3, 1, 2, 0}));
    return read_bias(weights, shape[0]);
  }

  bool read_fully_connected() {
    const int axis = view_.attrs().is_set("transB") ? 0 : 1;
    SeenTensor weights = view_.seen(view_.operands()[1], axis);
    if (weights.values.shape().size() != 2) return false;
    if (view_.attrs().is_set("transA")) x() = transposed(x(), {1, 0});
    x() = reshaped(x(), {-1, x().shape().back()});
    if (!read_bias(weights, weights.values.shape()[axis])) return false;
    const float alpha = view_.attrs().real_or("alpha", 1);
    for (float& scale : weights.scales) scale *= std::abs(alpha);
    if (alpha == 0) weights.bits = 0;
    set_weights(weights, axis, transposed(scaled(weights.values, alpha), {axis, 1 - axis}));
    return true;
  }

  bool averages_each_plane() const {
    Ints axes = view_.attrs().integers("axes");
    if (const Tensor listed = view_.input(1); listed.defined())
      axes.assign(listed.data<int64_t>().begin(), listed.data<int64_t>().end());
    return axis_mask(axes, rank_of(x_.values.shape())) == std::vector{false, false, true, true};
  }

  bool read_pool() {
    const int rank = rank_of(x().shape());
    if (rank < 3 || rank > 4 || (view_.node().op->name == "ReduceMean" && !averages_each_plane()))
      return false;
    put_channels_first();
    const Shape shape = x().shape();
    const Window window = window_over(
        shape, view_.attrs().integers_or("kernel_shape", {shape.begin() + 2, shape.end()}));
    x() = channels_last_image(x());
    set_window(window);
    return element_count(window.dilations) == 1;
  }

  bool read_pair() {
    layer.inputs.push_back(activation(view_.seen(view_.operands()[1]), "the second input"));
    const Shape shape = broadcast_shapes(x().shape(), layer.inputs[1].values.shape());
    for (RealTensor& input : layer.inputs) {
      input.values = expanded(input.values, shape);
      if (shape.size() == 4) input.values = channels_last_image(input.values);
    }
    return true;
  }

  bool read_softmax() {
    const int rank = rank_of(x().shape());
    const bool flattens = view_.attrs().integer_or("opset", view_.node().opset) < 13;
    OpContext op = view_.node().context();
    op.inputs.push_back({true, {}, x().shape(), {}, {}});
    const int axis = view_.is_quantized_op() ? op.axis() : softmax_axis(op);
    if (flattens) {
      x() = reshaped(x(), {product(x().shape(), 0, axis), -1});
      return true;
    }
    Ints order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
    x() = transposed(x(), order);
    return true;
  }

  const NodeView& view_;
  SeenTensor x_;
};

double clip_bound(const NodeView& clip, const char* attribute, int position, float fallback) {
  const Tensor bound = clip.input(position);
  return bound.defined() ? load_element<double>(bound.dtype(), bound.raw_data(), 0)
                         : clip.attrs().real_or(attribute, fallback);
}

}  // namespace

bool quantize_as_layer(const NodeView& view, const VectorArithmetic& arithmetic, Golden& golden) {
  // A Relu or a Clip is the clamp of the layer before it.
  const std::string& op = view.node().op->name;
  const bool clamps = view.node().op->domain.empty() && (op == "Relu" || op == "Clip");
  const std::optional<NodeView> main = clamps ? view.producer(0) : view;
  if (!main) return false;
  LayerReader reader(*main, arithmetic);
  if (!reader.read()) return false;
  Layer& layer = reader.layer;
  if (clamps) {
    layer.low = op == "Relu" ? 0 : clip_bound(view, "min", 1, -INFINITY);
    layer.high = clip_bound(view, "max", 2, INFINITY);
    const bool is_real = is_float(view.input(0).dtype());
    if (layer.op == Layer::kSoftmax || !is_real || !(layer.low <= layer.high)) return false;
  }
  layer.output = reader.activation(view.output_coding(), "the output").levels;
  golden.warnings = reader.warnings;
  quantize_layer(layer, golden);
  return true;
}

}  // namespace opscope
