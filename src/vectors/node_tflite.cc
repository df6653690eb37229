// A node of a .tflite file as a case, with the file's own integers and scales.
#include <algorithm>

#include "graph/ops/quantized.h"
#include "vectors/builtin.h"
#include "vectors/layer.h"
#include "vectors/node_view.h"

namespace opscope {
namespace {

Levels levels_of(double scale, int64_t zero) {
  return scale == 0 ? Levels{{}} : Levels{{static_cast<float>(scale)}, zero};
}

Builtin builtin_of(const NodeView& view) {
  const AttributeReader attrs = view.attrs();
  Builtin it{view.node().op->name,
             {},
             attrs.all_but({"to", "input_scales", "input_zero_points", "output_scale",
                            "output_zero_point", "weight_scales", "weight_axis"}),
             levels_of(attrs.real("output_scale"), attrs.integer("output_zero_point"))};
  std::vector<double> scales = attrs.reals("input_scales");
  Ints zeros = attrs.integers("input_zero_points");
  scales.resize(view.node().inputs.size());
  zeros.resize(scales.size());
  for (int i = 0; i < std::ssize(scales); ++i)
    it.inputs.push_back({view.input(i), levels_of(scales[i], zeros[i])});
  if (const std::vector<double> each = attrs.reals("weight_scales"); !each.empty())
    it.inputs[std::min<std::size_t>(1, scales.size() - 1)].levels.scales.assign(each.begin(),
                                                                                each.end());
  return it;
}

/// A value's scale is that of its index / `inner`.
RealTensor real_of(const Coded& tensor, int64_t inner = 1) {
  Tensor values = tensor.values.cast(DType::kFloat64).clone();
  if (tensor.levels.scales.empty()) return {values};
  for (int64_t i = 0; double& value : values.data<double>())
    value = (value - static_cast<double>(tensor.levels.zero)) * tensor.levels.scale(i++ / inner);
  return {values, tensor.levels};
}

void read_activation(const AttributeReader& options, Layer& layer) {
  const int64_t code = options.integer_or("activation", 0);
  layer.low = code == 2 ? -1 : code > 0 ? 0 : -INFINITY;
  layer.high = code == 2 ? 1 : code == 3 ? 6 : INFINITY;
}

/// False where they are not symmetric, or are integers beside floats.
bool read_weights(const Builtin& it, Layer& layer) {
  const Coded& weights = it.inputs[1];
  const bool is_real = is_float(it.inputs[0].values.dtype());
  if (is_real != is_float(weights.values.dtype()) || weights.levels.zero != 0) return false;
  const Shape& shape = weights.values.shape();
  const int64_t filters = shape[layer.op == Layer::kDepthwise ? 3 : 0];
  layer.weights =
      real_of(weights, layer.op == Layer::kDepthwise ? 1 : weights.values.size() / filters);
  if (layer.op == Layer::kFullyConnected)
    layer.inputs[0].values = reshaped(layer.inputs[0].values, {-1, shape[1]});
  const Tensor bias = it.inputs.size() > 2 ? it.inputs[2].values : Tensor();
  if (bias.defined())
    layer.bias = real_of({reshaped(bias, {filters}),
                          is_real ? Levels{{}}
                                  : levels_of_sums(it.inputs[0].levels, weights.levels, filters)})
                     .values;
  if (is_real) return true;
  layer.arithmetic.weight_bits = is_nibble(weights.values.dtype()) ? 4 : 8;
  layer.arithmetic.bias_bits = bias.defined() ? 8 * static_cast<int>(size_of(bias.dtype())) : 0;
  return true;
}

std::optional<Layer> layer_of(const Builtin& it, DType to, const VectorArithmetic& arithmetic) {
  const std::vector<std::string_view> names = split(
      "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED AVERAGE_POOL_2D MAX_POOL_2D ADD MUL SOFTMAX", ' ');
  const auto found = std::ranges::find(names, it.op);
  if (found == names.end()) return {};
  Layer layer{static_cast<Layer::Op>(found - names.begin()), arithmetic};
  const DType dtype = it.inputs[0].values.dtype();
  layer.is_widened = layer.op == Layer::kSoftmax && dtype == DType::kInt8 && to == DType::kInt16;
  if (!is_float(dtype)) {
    if ((dtype != DType::kInt8 && dtype != DType::kInt16) || (to != dtype && !layer.is_widened) ||
        it.output.scales.empty() || it.inputs[0].levels.scales.empty())
      return {};
    layer.arithmetic.activation_bits = 8 * static_cast<int>(size_of(dtype));
    layer.output = it.output;
  }
  const AttributeReader options(it.options);
  layer.inputs = {real_of(it.inputs[0])};
  layer.beta = options.real_or("beta", 1);
  read_activation(options, layer);
  if (layer.has_weights() && !read_weights(it, layer)) return {};
  if (layer.op == Layer::kAdd || layer.op == Layer::kMul) {
    layer.inputs.push_back(real_of(it.inputs[1]));
    const Shape shape = broadcast_shapes(it.inputs[0].values.shape(), it.inputs[1].values.shape());
    for (RealTensor& x : layer.inputs) x.values = expanded(x.values, shape);
  }
  if (layer.has_window()) {
    const auto both = [&](const std::string& name) {
      return Ints{options.integer_or(name + "_h", 1), options.integer_or(name + "_w", 1)};
    };
    layer.window = {{"strides", both("stride")},
                    {"auto_pad", options.is_set("padding") ? "VALID" : "SAME_UPPER"}};
    layer.is_pool() ? layer.window.set("kernel_shape", both("filter"))
                    : layer.window.set("dilations", both("dilation"));
  }
  return layer;
}

bool write_as_builtin(Builtin it, DType to, Golden& golden) {
  if (it.op == "TRANSPOSE_CONV" && !it.output.scales.empty() && size_of(to) <= 2) {
    Layer layer{.arithmetic = {.activation_bits = 8 * static_cast<int>(size_of(to))}};
    read_activation(AttributeReader(it.options), layer);
    if (to != DType::kUInt8) it.clamp = clamp_of(layer, it.output);
    it.options = AttributeReader(it.options).all_but({"activation"});
  }
  return it.inputs[it.op == "TRANSPOSE_CONV" ? 2 : 0].values.dtype() == to &&
         write_builtin(it, golden);
}

/// The node alone, with the scales of its tensors.
void write_as_it_is(const NodeView& view, const Builtin& it, Golden& golden) {
  quantize_around(view, 0, golden);
  const auto define = [&](const std::string& tensor, const Levels& levels, int64_t offset) {
    if (levels.scales.size() == 1) golden.define(tensor + "_SCALE", c_real(levels.scale()));
    if (levels.scales.size() > 1)
      golden.arrays.push_back({lower_case(tensor) + "_scales",
                               Tensor::from({std::ssize(levels.scales)}, levels.scales)});
    if (!levels.scales.empty()) golden.define(tensor + "_OFFSET", offset);
  };
  for (std::size_t i = 0; i < it.inputs.size(); ++i)
    define(it.inputs.size() > 1 ? strf("INPUT{}", i + 1) : "INPUT", it.inputs[i].levels,
           -it.inputs[i].levels.zero);
  define("OUTPUT", it.output, it.output.zero);
  add_tflite({golden.graph}, golden);
}

}  // namespace

void quantize_as_tflite(const NodeView& view, const VectorArithmetic& arithmetic, Golden& golden) {
  const Builtin it = builtin_of(view);
  const Tensor y = view.tensor(view.node().outputs[0]);
  const std::optional<Layer> layer =
      y.size() > 0 ? layer_of(it, y.dtype(), arithmetic) : std::nullopt;
  if (layer) {
    quantize_layer(*layer, golden);
  } else if (y.size() == 0 || !write_as_builtin(it, y.dtype(), golden)) {
    write_as_it_is(view, it, golden);
  }
  if (layer && is_float(y.dtype())) return;
  if (arithmetic.activation_bits != 8 || arithmetic.weight_bits != 8 || arithmetic.bias_bits != 0 ||
      arithmetic.per_channel)
    golden.warnings.emplace_back("it has the file's own types and scales, and not those asked for");
  const std::string difference =
      difference_between(golden.outputs.at(golden.graph.file.graph.outputs[0]), y);
  if (!difference.empty() && !is_float(y.dtype()))
    golden.warnings.push_back(
        strf("it rounds as CMSIS-NN does, and so differs from LiteRT's run of the model in {}",
             difference));
}

}  // namespace opscope
