// Scales are float32, and their ratios float64. As those are LiteRT's, so are the multipliers.
#include "vectors/layer.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "formats/json/tensor.h"
#include "formats/tensor_formats.h"
#include "graph/ops/fixed_point.h"
#include "graph/ops/fixed_point_math.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

/// The float op's output, in any layout.
Tensor real_output(const Layer& layer) {
  const Tensor& x = layer.inputs[0].values;
  const Tensor& weights = layer.weights.values;
  if (!layer.has_weights())
    return apply_op(layer.op == Layer::kAdd ? "Add" : "Mul", {x, layer.inputs[1].values});
  if (layer.op == Layer::kFullyConnected)
    return apply_op("Gemm", {reshaped(x, {0, -1}), weights, layer.bias}, {{"transB", 1}});
  const Tensor filters =
      transposed(weights, layer.op == Layer::kConv ? Ints{0, 3, 1, 2} : Ints{3, 0, 1, 2});
  Attributes attrs = layer.window;
  attrs.set("group", x.shape()[3] / filters.shape()[1]);
  return apply_op("Conv", {transposed(x, {0, 3, 1, 2}), filters, layer.bias}, attrs);
}

/// Their number, and how many neighbouring weights belong to one.
std::pair<int64_t, int64_t> filters_of(const Layer& layer) {
  const Tensor& weights = layer.weights.values;
  if (layer.op == Layer::kDepthwise) return {weights.shape()[3], 1};
  return {weights.shape()[0], weights.size() / weights.shape()[0]};
}

int sum_bits_of(const Layer& layer) {
  const VectorArithmetic& it = layer.arithmetic;
  return it.bias_bits == 0 ? 4 * it.activation_bits : it.bias_bits;
}

class Quantizer {
 public:
  Quantizer(const Layer& layer, Golden& golden)
      : layer_(layer),
        golden_(golden),
        bits_(layer.arithmetic.activation_bits),
        node_{.name = golden.name,
              .op = "quantized_" + Layer::op_names()[layer.op],
              .domain = kOwnDomain,
              .outputs = {"output"},
              .attrs = layer.window} {}

  void run() {
    golden_.op = Layer::op_names()[layer_.op];
    add_inputs();
    if (layer_.has_window()) add_window();
    choose_output();
    if (layer_.has_weights()) add_weights();
    if (layer_.op == Layer::kAdd || layer_.op == Layer::kMul) add_pair();
    layer_.op == Layer::kSoftmax ? add_softmax() : add_clamp();
    if (!layer_.is_pool())
      node_.attrs.set("rounding",
                      layer_.arithmetic.rounding == Rounding::kSingle ? "single" : "double");
    node_.metadata = scales_.dump();
    golden_.graph.add(node_);
    golden_.graph.file.graph.outputs = node_.outputs;
    golden_.outputs = golden_.graph.run();
    const Tensor& y = golden_.outputs["output"];
    golden_.arrays.push_back({"output_ref", y});
    define_output(y.shape(), golden_);
    if (layer_.is_pool()) add_pool_names(y);
    coded_.output = output_;
    add_tflite(as_builtins(layer_, coded_), golden_);
  }

 private:
  const Shape& input_shape() const { return layer_.inputs[0].values.shape(); }

  void record(const std::string& tensor, const Levels& levels) {
    for (const float scale : levels.scales)
      scales_[tensor]["scales"].push_back(float_to_json(scale));
    scales_[tensor]["zero_point"] = levels.zero;
  }

  /// As an attribute, and as a macro.
  void set(const char* attribute, const char* macro, int64_t value) {
    node_.attrs.set(attribute, value);
    golden_.define(macro, value);
  }

  void add_inputs() {
    define_input(input_shape(), golden_);
    for (const RealTensor& x : layer_.inputs) {
      inputs_.push_back(x.levels ? *x.levels : activation_levels(x.values, bits_));
      const std::string suffix = layer_.inputs.size() > 1 ? std::to_string(inputs_.size()) : "";
      const std::string name = "input" + suffix;
      golden_.arrays.push_back({name, to_levels(x.values, inputs_.back(), bits_)});
      node_.inputs.push_back(golden_.graph.input(name, golden_.arrays.back().values));
      golden_.define(strf("INPUT{}_OFFSET", suffix), -inputs_.back().zero);
      record(name, inputs_.back());
      coded_.inputs.push_back({golden_.arrays.back().values, inputs_.back()});
    }
  }

  void add_window() {
    OpContext op{&node_, kDefaultOpset, 1, {{true, {}, input_shape(), {}, {}}}};
    if (layer_.has_weights())
      op.inputs.push_back({true, {}, layer_.weights.values.shape(), {}, {}});
    define_window(coded_.window = fixed_point_window(op), golden_);
  }

  /// As CMSIS-NN's newer tests have them.
  void add_pool_names(const Tensor& y) {
    golden_.define("BATCH_SIZE", y.shape()[0]);
    golden_.define_each("{}_C", "INPUT OUTPUT", {y.shape()[3], y.shape()[3]});
    golden_.define_each("FILTER_{}", "H W", coded_.window.kernel);
    golden_.define_each("STRIDE_{}", "H W", coded_.window.strides);
    golden_.define_each("PADDING_{}", "H W", coded_.window.pads_begin);
    golden_.define_each("ACTIVATION_{}", "MIN MAX", {coded_.clamp.first, coded_.clamp.second});
    golden_.arrays.insert(golden_.arrays.end(),
                          {{"input_tensor", coded_.inputs[0].values}, {"output", y}});
  }

  void choose_output() {
    if (layer_.is_pool()) {
      output_ = inputs_[0];
    } else if (layer_.op == Layer::kSoftmax) {
      output_ = layer_.is_widened ? Levels{{0x1p-16F}, INT16_MIN}
                : bits_ == 8      ? Levels{{0x1p-8F}, -128}
                                  : Levels{{0x1p-15F}};
    } else if (layer_.output) {
      output_ = *layer_.output;
    } else {
      Tensor real = real_output(layer_);
      for (double& value : real.data<double>())
        value = std::min(std::max(value, layer_.low), layer_.high);
      output_ = activation_levels(real, bits_);
    }
    if (layer_.output &&
        (layer_.output->scales != output_.scales || layer_.output->zero != output_.zero)) {
      golden_.warnings.push_back(
          strf("the output has scale {} and zero point {}, as an integer-only {} must",
               output_.scale(), output_.zero, golden_.op));
    }
    golden_.define("OUTPUT_OFFSET", output_.zero);
    if (!layer_.is_pool() && layer_.op != Layer::kSoftmax)
      node_.attrs.set("output_offset", output_.zero);
    record("output", output_);
  }

  void add_weights() {
    const Tensor& real = layer_.weights.values;
    const auto [filters, inner] = filters_of(layer_);
    const int weight_bits = layer_.arithmetic.weight_bits;
    const int sum_bits = sum_bits_of(layer_);
    const Levels levels = levels_of_weights(layer_, inputs_[0]);
    record("weights", levels);
    const Levels sums = levels_of_sums(inputs_[0], levels, filters);
    const Tensor weights = to_levels(real, levels, weight_bits, inner);
    const bool has_bias = layer_.bias.defined();
    const Tensor bias =
        to_levels(has_bias ? layer_.bias : Tensor(DType::kFloat64, {filters}), sums, sum_bits);
    coded_.weights = {weight_bits == 4 ? weights.cast(DType::kInt4) : weights, levels};
    coded_.bias = {bias, sums};
    const auto [multipliers, shifts] =
        define_weights(inputs_[0], coded_.weights, bias, output_, golden_);
    SmallGraph& graph = golden_.graph;
    node_.inputs.insert(
        node_.inputs.end(),
        {graph.constant("weights", weights), has_bias ? graph.constant("bias", bias) : "",
         graph.constant("multipliers", multipliers), graph.constant("shifts", shifts)});
    node_.attrs.set("input_offset", -inputs_[0].zero);
    node_.attrs.set("sum_bits", sum_bits);
    if (layer_.op == Layer::kConv) golden_.define("FILTER_CH", real.shape()[3]);
    if (layer_.op == Layer::kDepthwise) golden_.define("CH_MULT", filters / input_shape()[3]);
    if (layer_.op == Layer::kFullyConnected) golden_.define("ACCUMULATION_DEPTH", inner);
  }

  void add_pair() {
    const double a = inputs_[0].scale();
    const double b = inputs_[1].scale();
    Multiplier scale = Multiplier::nearest(a * b / output_.scale());
    if (layer_.op == Layer::kAdd) {  // Both are first brought to one scale, with bits to spare.
      const int left_shift = bits_ == 8 ? 20 : 15;
      const double common = 2.0 * std::max(a, b);
      const std::array each{Multiplier::nearest(a / common), Multiplier::nearest(b / common)};
      for (const int i : {0, 1}) {
        golden_.define(strf("INPUT{}_MULT", i + 1), each[i].value);
        golden_.define(strf("INPUT{}_SHIFT", i + 1), each[i].shift);
      }
      node_.attrs.set("input_multipliers", Ints{each[0].value, each[1].value});
      node_.attrs.set("input_shifts", Ints{each[0].shift, each[1].shift});
      set("left_shift", "LEFT_SHIFT", left_shift);
      scale = Multiplier::nearest(std::ldexp(common / output_.scale(), -left_shift));
    }
    node_.attrs.set("input_offsets", Ints{-inputs_[0].zero, -inputs_[1].zero});
    set("multiplier", "OUTPUT_MULT", scale.value);
    set("shift", "OUTPUT_SHIFT", scale.shift);
  }

  void add_softmax() {
    const double step = double{inputs_[0].scale()} * layer_.beta;
    if (layer_.is_widened) node_.attrs.set("wide", 1);
    const Multiplier scale = Multiplier::nearest(
        bits_ == 8 ? std::min<double>(step * 0x1p26, INT32_MAX) : step / (10.0 / 65535));
    golden_.define("NUM_ROWS", element_count(input_shape()) / input_shape().back());
    golden_.define("ROW_SIZE", input_shape().back());
    set("multiplier", "INPUT_MULT", scale.value);
    set("shift", "INPUT_LEFT_SHIFT", scale.shift);
    if (bits_ == 8)
      return set("diff_min", "DIFF_MIN",
                 -((int64_t{31} << 26) >> std::max<int64_t>(scale.shift, 0)));
    const auto table = [](const LookupTable& values) {
      return Tensor::borrow(DType::kInt16, {std::ssize(values)}, values.data());
    };
    golden_.arrays.push_back({"exp_lut", table(exp_table()), true});
    golden_.arrays.push_back({"one_by_one_lut", table(reciprocal_table()), true});
  }

  void add_clamp() {
    coded_.clamp = clamp_of(layer_, output_);
    set("activation_min", "OUT_ACTIVATION_MIN", coded_.clamp.first);
    set("activation_max", "OUT_ACTIVATION_MAX", coded_.clamp.second);
  }

  const Layer& layer_;
  Golden& golden_;
  int bits_;
  Node node_;
  std::vector<Levels> inputs_;
  Levels output_;
  CodedLayer coded_;
  OrderedJson scales_;
};

}  // namespace

const std::vector<std::string>& Layer::op_names() {
  static const std::vector<std::string> names{"conv",         "depthwise_conv", "fully_connected",
                                              "average_pool", "max_pool",       "add",
                                              "mul",          "softmax"};
  return names;
}

Shape as_image(const Shape& shape) {
  const int rank = rank_of(shape);
  if (rank < 2) return {1, 1, 1, element_count(shape)};
  return {shape[0], rank > 3 ? product(shape, 1, rank - 2) : 1, rank > 2 ? shape[rank - 2] : 1,
          shape.back()};
}

void define_input(const Shape& shape, Golden& golden) {
  const Shape image = as_image(shape);
  golden.define_each("{}", "INPUT_BATCHES IN_CH INPUT_W INPUT_H INPUT_SIZE",
                     {image[0], image[3], image[2], image[1], product(image, 1, 4)});
}

void define_output(const Shape& shape, Golden& golden) {
  const Shape image = as_image(shape);
  golden.define_each("{}", "OUT_CH OUTPUT_W OUTPUT_H DST_SIZE",
                     {image[3], image[2], image[1], element_count(shape)});
}

void define_window(const Window& w, Golden& golden) {
  for (const int axis : {1, 0}) {
    const char letter = "YX"[axis];
    const int64_t odd = std::max<int64_t>(w.pads_end[axis] - w.pads_begin[axis], 0);
    golden.define(strf("FILTER_{}", letter), w.kernel[axis]);
    golden.define(strf("STRIDE_{}", letter), w.strides[axis]);
    golden.define(strf("DILATION_{}", letter), w.dilations[axis]);
    golden.define(strf("PAD_{}", letter), w.pads_begin[axis]);
    golden.define(strf("PAD_{}_OFFSET", letter), odd);
    golden.define(strf("PAD_{}_WITH_OFFSET", letter), w.pads_begin[axis] + odd);
  }
}

std::pair<int64_t, int64_t> clamp_of(const Layer& layer, const Levels& output) {
  const std::pair<double, double> all = signed_range(layer.arithmetic.activation_bits);
  const auto level = [&](double real) {
    const double steps = std::round(static_cast<float>(real) / output.scale());
    return static_cast<int64_t>(
        std::clamp(steps + static_cast<double>(output.zero), all.first, all.second));
  };
  const int64_t low = std::max(level(layer.low), layer.clamp.first);
  const int64_t high = std::min(level(layer.high), layer.clamp.second);
  if (low > high) {
    throw invalid("expected a clamp that overlaps the activation's levels, {} to {}",
                  level(layer.low), level(layer.high));
  }
  return {low, high};
}

// A scale is raised where the bias would otherwise take over half of what a sum can hold.
Levels levels_of_weights(const Layer& layer, const Levels& input) {
  if (layer.weights.levels) return *layer.weights.levels;
  const auto [filters, inner] = filters_of(layer);
  const bool per_channel =
      layer.arithmetic.per_channel.value_or(layer.op != Layer::kFullyConnected);
  Levels levels = weight_levels(layer.weights.values, layer.arithmetic.weight_bits,
                                per_channel ? filters : 1, inner);
  const double room = std::ldexp(input.scale(), sum_bits_of(layer) == 32 ? 30 : 46);
  for (int64_t i = 0; i < layer.bias.size(); ++i) {
    float& scale = levels.scales[per_channel ? i : 0];
    scale = std::max(scale, static_cast<float>(std::abs(layer.bias.data<double>()[i]) / room));
  }
  return levels;
}

Levels levels_of_sums(const Levels& input, const Levels& weights, int64_t filters) {
  Levels sums{{}};
  for (int64_t i = 0; i < filters; ++i) sums.scales.push_back(input.scale() * weights.scale(i));
  return sums;
}

std::pair<Tensor, Tensor> define_weights(const Levels& input, const Coded& weights,
                                         const Tensor& bias, const Levels& output, Golden& golden) {
  Tensor multipliers(DType::kInt32, {bias.size()});
  Tensor shifts(DType::kInt32, {bias.size()});
  for (int64_t i = 0; i < bias.size(); ++i) {
    const Multiplier m =
        Multiplier::nearest(double{input.scale()} * weights.levels.scale(i) / output.scale());
    multipliers.data<std::int32_t>()[i] = static_cast<std::int32_t>(m.value);
    shifts.data<std::int32_t>()[i] = static_cast<std::int32_t>(m.shift);
  }
  golden.arrays.insert(golden.arrays.end(),
                       {{"weights", packed_nibbles(weights.values).cast(DType::kInt8)},
                        {"biases", bias},
                        {"output_mult", multipliers},
                        {"output_shift", shifts}});
  if (weights.levels.scales.size() == 1) {
    golden.define("OUTPUT_MULTIPLIER", multipliers.data<std::int32_t>()[0]);
    golden.define("OUTPUT_SHIFT", shifts.data<std::int32_t>()[0]);
  }
  golden.define("FILTER_OFFSET", 0);
  return {multipliers, shifts};
}

void check_arithmetic(const VectorArithmetic& arithmetic) {
  const int bits = arithmetic.activation_bits;
  if (bits != 8 && bits != 16)
    throw invalid("expected activations of 8 or 16 bits, found {}", bits);
  if (arithmetic.weight_bits != 8 && arithmetic.weight_bits != 4)
    throw invalid("expected weights of 8 or 4 bits, found {}", arithmetic.weight_bits);
  if (arithmetic.bias_bits != 0 && arithmetic.bias_bits != 32 && arithmetic.bias_bits != 4 * bits) {
    throw invalid("expected a bias of {} bits with int{} activations, found {}",
                  bits == 8 ? "32" : "32 or 64", bits, arithmetic.bias_bits);
  }
}

void quantize_layer(const Layer& layer, Golden& golden) { Quantizer(layer, golden).run(); }

}  // namespace opscope
