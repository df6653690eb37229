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

Shape as_image(const Shape& shape) {
  const int rank = rank_of(shape);
  if (rank < 2) return {1, 1, 1, element_count(shape)};
  return {shape[0], rank > 3 ? product(shape, 1, rank - 2) : 1, rank > 2 ? shape[rank - 2] : 1,
          shape.back()};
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
    const Shape image = as_image(y.shape());
    golden_.define("OUT_CH", image[3]);
    golden_.define("OUTPUT_W", image[2]);
    golden_.define("OUTPUT_H", image[1]);
    golden_.define("DST_SIZE", y.size());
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
    const Shape image = as_image(input_shape());
    golden_.define("INPUT_BATCHES", image[0]);
    golden_.define("IN_CH", image[3]);
    golden_.define("INPUT_W", image[2]);
    golden_.define("INPUT_H", image[1]);
    golden_.define("INPUT_SIZE", product(image, 1, 4));
    for (const RealTensor& x : layer_.inputs) {
      inputs_.push_back(x.levels ? *x.levels : activation_levels(x.values, bits_));
      const std::string suffix = layer_.inputs.size() > 1 ? std::to_string(inputs_.size()) : "";
      const std::string name = "input" + suffix;
      golden_.arrays.push_back({name, to_levels(x.values, inputs_.back(), bits_)});
      node_.inputs.push_back(golden_.graph.input(name, golden_.arrays.back().values));
      golden_.define(strf("INPUT{}_OFFSET", suffix), -inputs_.back().zero);
      record(name, inputs_.back());
    }
  }

  void add_window() {
    OpContext op{&node_, kDefaultOpset, 1, {{true, {}, input_shape(), {}, {}}}};
    if (layer_.has_weights())
      op.inputs.push_back({true, {}, layer_.weights.values.shape(), {}, {}});
    const Window w = fixed_point_window(op);
    for (const int axis : {1, 0}) {
      const char letter = "YX"[axis];
      const int64_t odd = std::max<int64_t>(w.pads_end[axis] - w.pads_begin[axis], 0);
      golden_.define(strf("FILTER_{}", letter), w.kernel[axis]);
      golden_.define(strf("STRIDE_{}", letter), w.strides[axis]);
      golden_.define(strf("DILATION_{}", letter), w.dilations[axis]);
      golden_.define(strf("PAD_{}", letter), w.pads_begin[axis]);
      golden_.define(strf("PAD_{}_OFFSET", letter), odd);
      golden_.define(strf("PAD_{}_WITH_OFFSET", letter), w.pads_begin[axis] + odd);
    }
  }

  void choose_output() {
    if (layer_.is_pool()) {
      output_ = inputs_[0];
    } else if (layer_.op == Layer::kSoftmax) {
      output_ = bits_ == 8 ? Levels{{0x1p-8F}, -128} : Levels{{0x1p-15F}};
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

  /// A scale is raised where the bias would otherwise take over half of what a sum can hold.
  Levels calibrate_weights(int64_t filters, int64_t inner, int sum_bits) const {
    const bool per_channel =
        layer_.arithmetic.per_channel.value_or(layer_.op != Layer::kFullyConnected);
    Levels levels = weight_levels(layer_.weights.values, layer_.arithmetic.weight_bits,
                                  per_channel ? filters : 1, inner);
    const double room = std::ldexp(inputs_[0].scale(), sum_bits == 32 ? 30 : 46);
    for (int64_t i = 0; i < layer_.bias.size(); ++i) {
      float& scale = levels.scales[per_channel ? i : 0];
      scale = std::max(scale, static_cast<float>(std::abs(layer_.bias.data<double>()[i]) / room));
    }
    return levels;
  }

  void add_weights() {
    const Tensor& real = layer_.weights.values;
    const int64_t filters = real.shape()[layer_.op == Layer::kDepthwise ? 3 : 0];
    const int64_t inner = layer_.op == Layer::kDepthwise ? 1 : real.size() / filters;
    const int weight_bits = layer_.arithmetic.weight_bits;
    const int sum_bits = layer_.arithmetic.bias_bits == 0 ? 4 * bits_ : layer_.arithmetic.bias_bits;
    const std::optional<Levels>& given = layer_.weights.levels;
    const Levels levels = given ? *given : calibrate_weights(filters, inner, sum_bits);
    record("weights", levels);

    Levels sums{{}};
    Tensor multipliers(DType::kInt32, {filters});
    Tensor shifts(DType::kInt32, {filters});
    for (int64_t i = 0; i < filters; ++i) {
      sums.scales.push_back(inputs_[0].scale() * levels.scale(i));
      const Multiplier m =
          Multiplier::nearest(double{inputs_[0].scale()} * levels.scale(i) / output_.scale());
      multipliers.data<std::int32_t>()[i] = static_cast<std::int32_t>(m.value);
      shifts.data<std::int32_t>()[i] = static_cast<std::int32_t>(m.shift);
    }
    const Tensor weights = to_levels(real, levels, weight_bits, inner);
    const bool has_bias = layer_.bias.defined();
    const Tensor bias =
        to_levels(has_bias ? layer_.bias : Tensor(DType::kFloat64, {0}), sums, sum_bits);
    SmallGraph& graph = golden_.graph;
    node_.inputs.insert(
        node_.inputs.end(),
        {graph.constant("weights", weights), has_bias ? graph.constant("bias", bias) : "",
         graph.constant("multipliers", multipliers), graph.constant("shifts", shifts)});
    node_.attrs.set("input_offset", -inputs_[0].zero);
    node_.attrs.set("sum_bits", sum_bits);
    golden_.arrays.insert(
        golden_.arrays.end(),
        {{"weights", weight_bits == 4
                         ? packed_nibbles(weights.cast(DType::kInt4)).cast(DType::kInt8)
                         : weights},
         {"biases", bias},
         {"output_mult", multipliers},
         {"output_shift", shifts}});
    if (levels.scales.size() == 1) {
      golden_.define("OUTPUT_MULTIPLIER", multipliers.data<std::int32_t>()[0]);
      golden_.define("OUTPUT_SHIFT", shifts.data<std::int32_t>()[0]);
    }
    golden_.define("FILTER_OFFSET", 0);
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
    const double step = inputs_[0].scale();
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
    golden_.arrays.push_back({"exp_lut", table(exp_table())});
    golden_.arrays.push_back({"one_by_one_lut", table(reciprocal_table())});
  }

  void add_clamp() {
    const std::pair<double, double> all = signed_range(bits_);
    const auto level = [&](double real) {
      const double steps = std::round(static_cast<float>(real) / output_.scale());
      return static_cast<int64_t>(
          std::clamp(steps + static_cast<double>(output_.zero), all.first, all.second));
    };
    const int64_t low = std::max(level(layer_.low), layer_.clamp.first);
    const int64_t high = std::min(level(layer_.high), layer_.clamp.second);
    if (low > high) {
      throw invalid("expected a clamp that overlaps the activation's levels, {} to {}",
                    level(layer_.low), level(layer_.high));
    }
    set("activation_min", "OUT_ACTIVATION_MIN", low);
    set("activation_max", "OUT_ACTIVATION_MAX", high);
  }

  const Layer& layer_;
  Golden& golden_;
  int bits_;
  Node node_;
  std::vector<Levels> inputs_;
  Levels output_;
  OrderedJson scales_;
};

}  // namespace

const std::vector<std::string>& Layer::op_names() {
  static const std::vector<std::string> names{"conv",         "depthwise_conv", "fully_connected",
                                              "average_pool", "max_pool",       "add",
                                              "mul",          "softmax"};
  return names;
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
