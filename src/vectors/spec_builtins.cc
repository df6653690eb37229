// A spec's cases that LiteRT's own ops compute. Outputs are calibrated on the same op in floats.
#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "runtime/errors.h"
#include "vectors/builtin.h"
#include "vectors/spec_fields.h"

namespace opscope {
namespace {

/// Of float64 tensors, and of int32 ones, which stay as they are.
Tensor real_result(const std::string& op, const std::vector<Tensor>& inputs,
                   const Attributes& options) {
  LiteGraph graph;
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const Tensor& x : inputs)
    names.push_back(
        graph.constant({x.defined() && is_float(x.dtype()) ? x.cast(DType::kFloat32) : x}));
  graph.add(op, names, DType::kFloat32, {{}}, options);
  return graph.finish().run().at("output").cast(DType::kFloat64);
}

Tensor part_of(const Tensor& all, int64_t index) {
  return all.defined() ? apply_op("Gather", {all, Tensor::from({}, {index})}) : all;
}

Coded symmetric(const Tensor& values, int bits, int stored_bits) {
  const Levels levels = weight_levels(values, bits, 1, 1);
  return {to_levels(values, levels, stored_bits), levels};
}

class BuiltinCase : CaseFields {
 public:
  BuiltinCase(const JsonField& field, const SpecContext& context) : CaseFields(field, context) {}

  Golden read() {
    const std::string op = lower_case(field_.at("op").text());
    read_activation();
    if (op == "transpose_conv") read_transposed_conv();
    if (op == "batch_matmul") read_batch_matmul();
    if (op == "minimum" || op == "maximum") read_extreme(op == "minimum" ? "MINIMUM" : "MAXIMUM");
    if (op == "pad") read_pad();
    if (op == "transpose") read_transpose();
    if (op == "svdf") read_svdf();
    if (op == "lstm") read_lstm();
    write_builtin(it_, golden_);
    return std::move(golden_);
  }

 private:
  int bits() const { return layer_.arithmetic.activation_bits; }

  bool flag(const char* key) const { return field_.find(key) && field_.at(key).boolean(); }

  int64_t needed_size(const char* key) const {
    return integer_within(field_.at(key), 1, kMostCaseElements);
  }

  Shape shape_of_rank(const char* key, std::size_t least, std::size_t most,
                      const char* form) const {
    Shape shape = shape_at(key);
    if (shape.size() < least || shape.size() > most) throw field_.at(key).expected(form);
    return shape;
  }

  Shape any_shape(const char* key) const { return shape_of_rank(key, 1, 4, "1 to 4 sizes"); }

  /// One number for each axis. Zeros if the key is missing.
  Ints for_each_axis(const char* key, const Shape& shape, int64_t most) const {
    Ints values(shape.size());
    if (!field_.find(key)) return values;
    const std::vector<JsonField> each = field_.at(key).elements();
    if (each.size() != shape.size())
      throw field_.at(key).expected(
          strf("{}, one for each size", count_of(shape.size(), "number")));
    for (std::size_t i = 0; i < each.size(); ++i) values[i] = integer_within(each[i], 0, most);
    return values;
  }

  Levels levels_for(const std::string& tensor, const Tensor& values) const {
    return levels(tensor).value_or(activation_levels(values, bits()));
  }

  Coded coded(const Tensor& values, const Levels& its) const {
    return {to_levels(values, its, bits()), its};
  }

  Coded bias_for(const Tensor& values, const Levels& sums, int64_t count) const {
    return {
        to_levels(values.defined() ? values : Tensor(DType::kFloat64, {count}), sums, 4 * bits()),
        sums};
  }

  void calibrate_output(const std::vector<Tensor>& reals) {
    Tensor y = real_result(it_.op, reals, it_.options);
    for (double& value : y.data<double>()) value = std::clamp(value, layer_.low, layer_.high);
    it_.output = levels_for("output", y);
    it_.clamp = clamp_of(layer_, it_.output);
  }

  void read_transposed_conv() {
    const Shape shape = shape_of_rank("shape", 4, 4, "[batches, height, width, channels]");
    field_.at("filter");
    const Ints filter = sizes("filter");
    const Ints strides = sizes("stride");
    const int64_t filters = needed_size("out_channels");
    const bool is_valid = choice("padding", {"valid", "same"}) == 0;
    Shape whole{shape[0], 0, 0, filters};
    for (const int axis : {0, 1})
      whole[axis + 1] = shape[axis + 1] * strides[axis] +
                        (is_valid ? std::max<int64_t>(filter[axis] - strides[axis], 0) : 0);
    check_size("output", whole);
    const Tensor x = data(kInput, shape);
    read_weights({filters, filter[0], filter[1], shape[3]}, filters);
    const Tensor& weights = layer_.weights.values;
    const Levels input = levels_for("input", x);
    const Levels own = levels_of_weights(layer_, input);
    it_ = {"TRANSPOSE_CONV",
           {plain_integers(whole, {4}),
            {to_levels(weights, own, 8, weights.size() / filters), own},
            coded(x, input),
            bias_for(layer_.bias, levels_of_sums(input, own, filters), filters)},
           {{"padding", is_valid ? 1 : 0}, {"stride_h", strides[0]}, {"stride_w", strides[1]}}};
    calibrate_output({it_.inputs[0].values, weights, x, layer_.bias});
  }

  void read_batch_matmul() {
    const Shape left = shape_of_rank("shape", 2, 4, "2 to 4 sizes");
    const Shape right = shape_of_rank("shape2", 2, 4, "2 to 4 sizes");
    const auto inner = [&](const Shape& shape, bool is_last) {
      return shape[shape.size() - (is_last ? 1 : 2)];
    };
    if (inner(left, !flag("adj_x")) != inner(right, flag("adj_y")))
      throw field_.at("shape2").expected(
          strf("{} {}", inner(left, !flag("adj_x")), flag("adj_y") ? "columns" : "rows"));
    Shape result =
        broadcast_shapes({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
    result.insert(result.end(), {inner(left, flag("adj_x")), inner(right, !flag("adj_y"))});
    check_size("output", result);
    const Tensor a = data(kInput, left);
    const Tensor b = data(kInput2, right);
    it_ = {"BATCH_MATMUL",
           {coded(a, levels_for("input", a)), coded(b, levels_for("input2", b))},
           {{"adj_x", flag("adj_x") ? 1 : 0}, {"adj_y", flag("adj_y") ? 1 : 0}}};
    calibrate_output({a, b});
  }

  /// For an op whose tensors all have one coding.
  Levels levels_for_both(const Tensor& a, const Tensor& b) const {
    return levels_for("input",
                      apply_op("Concat", {reshaped(a, {-1}), reshaped(b, {-1})}, {{"axis", 0}}));
  }

  void read_extreme(const char* op) {
    const Shape other = any_shape(field_.find("shape2") ? "shape2" : "shape");
    check_size("output", broadcast_shapes(any_shape("shape"), other));
    const Tensor a = data(kInput, any_shape("shape"));
    const Tensor b = data(kInput2, other);
    const Levels both = levels_for_both(a, b);
    it_ = {op, {coded(a, both), coded(b, both)}, {}, both};
  }

  void read_pad() {
    const Shape shape = any_shape("shape");
    const Ints before = for_each_axis("pad_before", shape, kMostCaseElements);
    const Ints after = for_each_axis("pad_after", shape, kMostCaseElements);
    Ints pairs;
    Shape result = shape;
    for (std::size_t i = 0; i < shape.size(); ++i) {
      pairs.insert(pairs.end(), {before[i], after[i]});
      result[i] += before[i] + after[i];
    }
    check_size("output", result);
    const Tensor x = data(kInput, shape);
    const Tensor value =
        Tensor::from({1}, {field_.find("pad_value") ? field_.at("pad_value").real() : 0.});
    const Levels both = levels_for_both(x, value);
    it_ = {"PADV2",
           {coded(x, both), plain_integers(pairs, {std::ssize(shape), 2}), coded(value, both)},
           {},
           both};
  }

  void read_transpose() {
    const Shape shape = any_shape("shape");
    const JsonField field = field_.at("perm");
    const Ints order = for_each_axis("perm", shape, std::ssize(shape) - 1);
    if (!std::ranges::is_permutation(order, axes_from(0, rank_of(shape))))
      throw field.expected("each axis once");
    const Tensor x = data(kInput, shape);
    const Levels own = levels_for("input", x);
    it_ = {"TRANSPOSE", {coded(x, own), plain_integers(order, {std::ssize(order)})}, {}, own};
  }

  static void check_steps(int64_t steps) {
    constexpr int64_t kMostSteps = 1024;
    if (steps > kMostSteps) throw invalid("expected at most {} steps, found {}", kMostSteps, steps);
  }

  void read_svdf() {
    const Shape shape = shape_of_rank("shape", 3, 3, "[calls, batches, features]");
    check_steps(shape[0]);
    const int64_t units = needed_size("out_channels");
    const int64_t filters = size("rank", 1) * units;
    const int64_t memory = needed_size("memory");
    const int state_bits = 16 >> choice("state_type", {"int16", "int8"});
    check_size("state", {shape[1], filters, memory + shape[0]});
    const Tensor x = data(kInput, shape);
    const Tensor features = data(kWeights, {filters, shape[2]});
    const Tensor times = data(kTimeWeights, {filters, memory});
    read_bias({units});

    // With the earlier calls' results as its state, the last call stands alone.
    const Tensor results = apply_op("MatMul", {x, transposed(features, {1, 0})});
    const Tensor state = apply_op("Pad", {transposed(results, {1, 2, 0}),
                                          Tensor::from<int64_t>({6}, {0, 0, memory, 0, 0, 0})});
    const auto one = [](int64_t value) { return Tensor::from({1}, {value}); };
    const Tensor earlier = apply_op("Slice", {state, one(shape[0] - 1), one(-1), one(2)});
    const Levels held = weight_levels(results, state_bits, 1, 1);

    // The time weights leave half of a sum's 32 bits to the bias.
    const int spare =
        31 - state_bits -
        static_cast<int>(std::bit_width(static_cast<std::uint64_t>(filters / units * memory - 1)));
    const Coded weights = symmetric(times, std::clamp(spare + 1, 2, state_bits), state_bits);
    it_ = {"SVDF",
           {coded(x, levels_for("input", x)),
            symmetric(features, 8, 8),
            weights,
            bias_for(layer_.bias, {{held.scale() * weights.levels.scale()}}, units),
            {Tensor(weights.values.dtype(), {shape[1], filters * memory}), held}},
           {{"rank", filters / units}}};
    calibrate_output({part_of(x, shape[0] - 1), features, times, layer_.bias,
                      reshaped(earlier, {shape[1], -1})});
    it_.options.set("activation", 1);  // LiteRT demands ReLU of an integer SVDF, and applies none.
  }

  void read_lstm() {
    const bool by_time = flag("time_major");
    const Shape shape = shape_of_rank(
        "shape", 3, 3, by_time ? "[steps, batches, features]" : "[batches, steps, features]");
    const int64_t steps = shape[by_time ? 0 : 1];
    check_steps(steps);
    const int64_t width = needed_size("out_channels");
    check_size("output", {shape[0], shape[1], width});
    const double clip = field_.find("cell_clip") ? field_.at("cell_clip").real() : 0;
    if (!(clip >= 0)) throw field_.at("cell_clip").expected("0 for none, or more");
    const Tensor x = data(kInput, shape);
    const Tensor weights = data(kWeights, {4, width, shape[2]});
    const Tensor recurrent = data(kHiddenWeights, {4, width, width});
    read_bias({4, width});
    const Tensor zeros(DType::kFloat64, {shape[by_time ? 1 : 0], width});
    it_ = {"UNIDIRECTIONAL_SEQUENCE_LSTM",
           std::vector<Coded>(kLstmInputs),
           {{"activation", 4}, {"cell_clip", clip}, {"time_major", by_time ? 1 : 0}}};
    std::vector<Tensor> reals(kLstmInputs);
    it_.inputs[0] = coded(reals[0] = x, levels_for("input", x));
    for (int gate = 0; gate < 4; ++gate) {
      it_.inputs[kLstmWeights + gate] =
          symmetric(reals[kLstmWeights + gate] = part_of(weights, gate), 8, 8);
      it_.inputs[kLstmRecurrent + gate] =
          symmetric(reals[kLstmRecurrent + gate] = part_of(recurrent, gate), 8, 8);
      reals[kLstmBiases + gate] =
          layer_.bias.defined() ? part_of(layer_.bias, gate) : Tensor(DType::kFloat64, {width});
      it_.inputs[kLstmBiases + gate] = bias_for(
          reals[kLstmBiases + gate],
          levels_of_sums(it_.inputs[0].levels, it_.inputs[kLstmWeights + gate].levels, 1), width);
    }
    reals[kLstmHidden] = reals[kLstmCell] = zeros;
    calibrate_output(reals);

    // A cell grows by less than 1 in each step.
    const int64_t enough = std::min<int64_t>(
        static_cast<int64_t>(std::bit_width(static_cast<std::uint64_t>(steps - 1))) - 15, -11);
    const std::optional<JsonField> power = field_.find("cell_scale_power");
    it_.inputs[kLstmHidden] = coded(zeros, it_.output);
    it_.inputs[kLstmCell] = {
        zeros.cast(DType::kInt16),
        {{std::ldexp(1.F, static_cast<int>(power ? integer_within(*power, -15, -9) : enough))}}};
  }

  Builtin it_;
};

}  // namespace

Golden builtin_from_spec(const JsonField& field, const SpecContext& context) {
  return BuiltinCase(field, context).read();
}

}  // namespace opscope
