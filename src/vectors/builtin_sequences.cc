// The cases of SVDF and LSTM.
#include <algorithm>
#include <cmath>

#include "graph/ops/fixed_point_math.h"
#include "graph/ops/quantized.h"
#include "vectors/builtin.h"

namespace opscope {
namespace {

/// One op for each call, all with one variable. LiteRT has only int16 to hold it.
LiteGraph svdf_calls(const Builtin& it, DType state) {
  LiteGraph graph;
  const Shape& shape = it.inputs[0].values.shape();
  const auto held = [&](int input) {
    return graph.constant({it.inputs[input].values.cast(state), it.inputs[input].levels});
  };
  const std::string all = graph.input("input", it.inputs[0]);
  std::vector<std::string> inputs{all, graph.constant(it.inputs[1]), held(2),
                                  graph.constant(it.inputs[3]), held(4)};
  for (int64_t call = 0; call < (shape.size() == 3 ? shape[0] : 1); ++call) {
    if (shape.size() == 3)
      inputs[0] = graph.add("GATHER", {all, graph.constant(plain_integers({call}, {}))});
    graph.add("SVDF", inputs, DType::kInt8, it.output, it.options);
    inputs[4] = graph.updated();
  }
  return graph;
}

/// CMSIS-NN's LSTM looks its sigmoids up in a table, as LiteRT's plain 16-bit ops do and its LSTM
/// does not. So it is written out in those, with a convolution for each product.
class UnrolledLstm {
 public:
  UnrolledLstm(const Builtin& builtin, int64_t clip)
      : it_(builtin), x_(builtin.inputs[0]), cell_(builtin.inputs[kLstmCell].levels) {
    const Shape& shape = x_.values.shape();
    const int axis = AttributeReader(it_.options).is_set("time_major") ? 0 : 1;
    const int64_t width = it_.inputs[kLstmBiases].values.size();
    const Ints one_step{axis == 0 ? 1 : shape[0], axis == 0 ? shape[1] : 1, 1, width};
    const std::string image = graph.add(
        "RESHAPE", {graph.input("input", x_), graph.integers({shape[0], shape[1], 1, shape[2]})});
    const std::string wide = widened(image, x_.levels);
    std::array<std::string, 4> given;
    std::array<std::string, 4> recurrent;
    for (int gate = 0; gate < 4; ++gate) {
      given[gate] =
          product(wide, filters(kLstmWeights + gate),
                  sums(kLstmWeights + gate, it_.inputs[kLstmBiases + gate].values, x_.levels));
      recurrent[gate] = filters(kLstmRecurrent + gate);
      zeros_[gate] = sums(kLstmRecurrent + gate, Tensor(DType::kInt32, {width}), it_.output);
    }
    const auto start = [&](int input) {
      return graph.constant(
          {reshaped(it_.inputs[input].values, one_step), it_.inputs[input].levels});
    };
    std::string hidden = start(kLstmHidden);
    std::string cell = start(kLstmCell);
    std::vector<std::string> steps;
    for (int64_t t = 0; t < shape[axis]; ++t) {
      const std::string before = widened(hidden, it_.output);
      const std::string first = graph.integers({axis == 0 ? t : 0, axis == 0 ? 0 : t, 0, 0});
      const auto gate = [&](int which) {
        const std::string own = graph.add("SLICE", {given[which], first, graph.integers(one_step)});
        from_hidden.push_back(product(before, recurrent[which], zeros_[which]));
        return unit(which == 2 ? "TANH" : "LOGISTIC", graph.add("ADD", {own, from_hidden.back()}));
      };
      const std::string kept = graph.add("MUL", {gate(1), cell}, DType::kInt16, cell_);
      const std::string added = graph.add("MUL", {gate(0), gate(2)}, DType::kInt16, cell_);
      cell = graph.clamped(graph.add("ADD", {kept, added}), {-clip, clip});
      hidden = graph.add("MUL", {gate(3), unit("TANH", cell)}, DType::kInt16, {it_.output.scales});
      if (is_narrow()) hidden = graph.add("QUANTIZE", {hidden}, DType::kInt8, it_.output);
      steps.push_back(hidden);
    }
    graph.add("RESHAPE", {graph.add("CONCATENATION", steps, {{"axis", axis}}),
                          graph.integers({shape[0], shape[1], width})});
  }

  LiteGraph graph;
  std::vector<std::string> from_hidden;

 private:
  bool is_narrow() const { return x_.values.dtype() == DType::kInt8; }

  std::string widened(const std::string& x, const Levels& levels) {
    return is_narrow() ? graph.add("QUANTIZE", {x}, DType::kInt16, {levels.scales}) : x;
  }

  std::string filters(int input) {
    const Coded& matrix = it_.inputs[input];
    return graph.constant(
        {reshaped(matrix.values, {matrix.values.shape()[0], 1, 1, -1}), matrix.levels});
  }

  std::string sums(int weights, const Tensor& bias, const Levels& input) {
    return graph.constant({bias.cast(is_narrow() ? DType::kInt32 : DType::kInt64),
                           {{input.scale() * it_.inputs[weights].levels.scale()}}});
  }

  std::string product(const std::string& x, const std::string& weights, const std::string& bias) {
    return graph.add("CONV_2D", {x, weights, bias}, DType::kInt16, {{0x1p-12F}},
                     {{"stride_h", 1}, {"stride_w", 1}, {"bias_type", is_narrow() ? 2 : 0}});
  }

  std::string unit(const char* op, const std::string& x) {
    return graph.add(op, {x}, DType::kInt16, {{0x1p-15F}});
  }

  const Builtin& it_;
  const Coded& x_;
  Levels cell_;
  std::array<std::string, 4> zeros_;
};

bool saturates(SmallGraph graph, const std::vector<std::string>& tensors) {
  graph.file.graph.outputs = tensors;
  return std::ranges::any_of(graph.run(), [](const auto& entry) {
    const auto [least, largest] = std::ranges::minmax(entry.second.template data<std::int16_t>());
    return least == INT16_MIN || largest == INT16_MAX;
  });
}

}  // namespace

void write_svdf(const Builtin& builtin, Golden& golden) {
  const Coded& x = builtin.inputs[0];
  const Tensor& state = builtin.inputs[4].values;
  const Shape& memory = builtin.inputs[2].values.shape();
  const Tensor y = adopt_graph(svdf_calls(builtin, state.dtype()), golden);
  add_tflite({svdf_calls(builtin, DType::kInt16).finish()}, golden);
  const auto scale = [&](int input) -> double { return builtin.inputs[input].levels.scale(); };
  const Multiplier first = Multiplier::nearest(scale(0) * scale(1) / scale(4));
  const Multiplier second = Multiplier::nearest(scale(4) * scale(2) / builtin.output.scale());
  const std::pair<int64_t, int64_t> range = integer_range(state.dtype());
  golden.define_each("{}", "MULTIPLIER_IN SHIFT_1 MULTIPLIER_OUT SHIFT_2",
                     {first.value, first.shift, second.value, second.shift});
  golden.define_each("{}", "RANK FEATURE_BATCHES TIME_BATCHES INPUT_BATCHES INPUT_SIZE DST_SIZE",
                     {memory[0] / y.shape()[1], memory[0], memory[1], y.shape()[0],
                      x.values.shape().back(), y.size()});
  golden.define_each("IN_ACTIVATION_{}", "MIN MAX", {range.first, range.second});
  golden.define_each("OUT_ACTIVATION_{}", "MIN MAX", {INT8_MIN, INT8_MAX});
  golden.define_each("{}_OFFSET", "INPUT OUTPUT", {x.levels.zero, builtin.output.zero});
  const Tensor& bias = builtin.inputs[3].values;
  golden.arrays = {{"input_sequence", x.values},
                   {"weights_feature", builtin.inputs[1].values},
                   {"weights_time", builtin.inputs[2].values},
                   {"biases", bias.defined() ? bias : Tensor(DType::kInt32, {y.shape()[1]})},
                   {"state", state},
                   {"output_ref", y}};
}

void write_lstm(const Builtin& builtin, Golden& golden) {
  const Coded& x = builtin.inputs[0];
  const AttributeReader options(builtin.options);
  const float cell = builtin.inputs[kLstmCell].levels.scale();
  const float most = std::min(options.real_or("cell_clip", 0) / cell, 32767.F);
  const int64_t clip = most >= 1 ? static_cast<int64_t>(most) : INT16_MAX;
  const UnrolledLstm steps(builtin, clip);
  const Tensor y = adopt_graph(steps.graph, golden);
  add_tflite({golden.graph}, golden);
  if (saturates(golden.graph, steps.from_hidden)) {
    golden.warnings.emplace_back(
        "a product with the hidden state reaches 8, and saturates here before the input's is "
        "added; "
        "CMSIS-NN adds first, and may differ");
  }
  const int axis = options.is_set("time_major") ? 0 : 1;
  const Shape& shape = x.values.shape();
  golden.define_each(
      "{}", "TIME_MAJOR BATCH_SIZE TIME_STEPS INPUT_SIZE HIDDEN_SIZE CELL_CLIP CELL_SCALE_POWER",
      {1 - axis, shape[1 - axis], shape[axis], shape[2], y.shape()[2], clip,
       std::lround(std::log2(cell))});
  golden.define_each("{}_ZERO_POINT", "INPUT OUTPUT", {-x.levels.zero, builtin.output.zero});
  define_multiplier("FORGET_TO_CELL", 0x1p-15, golden);
  define_multiplier("INPUT_TO_CELL", 0x1p-30 / cell, golden);
  define_multiplier("OUTPUT", 0x1p-30 / builtin.output.scale(), golden);
  golden.arrays = {{"input_tensor", x.values}, {"output", y}};
  for (int gate = 0;
       const std::string name : {"INPUT_GATE", "FORGET_GATE", "CELL_GATE", "OUTPUT_GATE"}) {
    const Coded& weights = builtin.inputs[kLstmWeights + gate];
    const Coded& recurrent = builtin.inputs[kLstmRecurrent + gate];
    define_multiplier(name + "_INPUT", 0x1p12 * x.levels.scale() * weights.levels.scale(), golden);
    define_multiplier(name + "_HIDDEN", 0x1p12 * builtin.output.scale() * recurrent.levels.scale(),
                      golden);
    golden.arrays.insert(
        golden.arrays.end(),
        {{lower_case(name) + "_input_weights", weights.values},
         {lower_case(name) + "_hidden_weights", recurrent.values},
         {lower_case(name) + "_bias", builtin.inputs[kLstmBiases + gate++].values}});
  }
}

}  // namespace opscope
