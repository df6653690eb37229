#include "vectors/builtin.h"

#include <algorithm>

#include "graph/ops/fixed_point_math.h"
#include "graph/ops/quantized.h"
#include "vectors/layer.h"

namespace opscope {
namespace {

constexpr const char* kAxes = "BATCH HEIGHT WIDTH CHANNEL";

Ints four_sizes(Ints sizes, int64_t missing = 1) {
  sizes.insert(sizes.begin(), 4 - sizes.size(), missing);
  return sizes;
}

Ints integers_of(const Tensor& tensor) {
  const Tensor wide = tensor.cast(DType::kInt64);
  return {wide.data<int64_t>().begin(), wide.data<int64_t>().end()};
}

std::string c_list(const Ints& values) {
  std::vector<std::string> words;
  for (const int64_t value : values) words.push_back(std::to_string(value));
  return "{" + join(words, ", ") + "}";
}

class BuiltinWriter {
 public:
  BuiltinWriter(const Builtin& builtin, Golden& golden) : it_(builtin), golden_(golden) {}

  void transposed_conv() {
    const Coded& x = it_.inputs[2];
    const Coded& weights = it_.inputs[1];
    const Tensor y = run({2});
    const AttributeReader options(it_.options);
    Window w;
    w.kernel = {weights.values.shape()[1], weights.values.shape()[2]};
    w.strides = {options.integer("stride_h"), options.integer("stride_w")};
    w.dilations = {1, 1};
    for (const int axis : {0, 1}) {
      const int64_t whole = (x.values.shape()[axis + 1] - 1) * w.strides[axis] + w.kernel[axis];
      const int64_t cut = std::max<int64_t>(whole - y.shape()[axis + 1], 0);
      w.pads_begin.push_back(cut / 2);
      w.pads_end.push_back(cut - cut / 2);
    }
    define_input(x.values.shape(), golden_);
    define_output(y.shape(), golden_);
    define_window(w, golden_);
    const bool has_bias = it_.inputs.size() > 3 && it_.inputs[3].values.defined();
    define_weights(x.levels, weights,
                   has_bias ? it_.inputs[3].values
                            : Tensor(y.dtype() == DType::kInt8 ? DType::kInt32 : DType::kInt64,
                                     {y.shape()[3]}),
                   it_.output, golden_);
    golden_.define_each("{}_OFFSET", "INPUT OUTPUT", {-x.levels.zero, it_.output.zero});
    golden_.define_each("OUT_ACTIVATION_{}", "MIN MAX", bounds(y));
    golden_.arrays.insert(golden_.arrays.end(), {{"input", x.values}, {"output_ref", y}});
  }

  void batch_matmul() {
    const Tensor y = run({0, 1});
    for (const int i : {0, 1}) {
      const Coded& x = it_.inputs[i];
      const std::string side = i == 0 ? "LHS" : "RHS";
      golden_.define_each(side + "_{}", "BATCH HEIGHT ROWS COLS", four_sizes(x.values.shape()));
      golden_.define(side + "_OFFSET", -x.levels.zero);
      golden_.define(i == 0 ? "ADJ_X" : "ADJ_Y",
                     AttributeReader(it_.options).integer_or(i == 0 ? "adj_x" : "adj_y", 0));
      golden_.arrays.push_back({lower_case(side) + "_input_tensor", x.values});
      golden_.arrays.push_back(
          {lower_case(side) + "_transposed_tensor",
           transposed(reshaped(x.values, four_sizes(x.values.shape())), {0, 1, 3, 2})});
    }
    golden_.define_each("OUTPUT_{}", "BATCH HEIGHT ROWS COLS", four_sizes(y.shape()));
    golden_.define("OUTPUT_OFFSET", it_.output.zero);
    define_multiplier(
        "OUTPUT",
        double{it_.inputs[0].levels.scale() * it_.inputs[1].levels.scale()} / it_.output.scale(),
        golden_);
    golden_.define_each("ACTIVATION_{}", "MIN MAX", bounds(y));
    add_output(y, "DST_SIZE");
  }

  void extreme() {
    const Tensor y = run({0, 1});
    for (const int i : {1, 2}) {
      golden_.define_each("{}_" + std::to_string(i), kAxes,
                          four_sizes(it_.inputs[i - 1].values.shape()));
      golden_.arrays.push_back({strf("input_tensor_{}", i), it_.inputs[i - 1].values});
    }
    golden_.define_each("OUTPUT_{}", kAxes, four_sizes(y.shape()));
    add_output(y, "DST_SIZE");
  }

  void pad() {
    const Tensor y = run({0});
    const Ints pairs = integers_of(it_.inputs[1].values);
    std::array<Ints, 2> amounts;
    for (std::size_t i = 0; i < pairs.size(); ++i) amounts[i % 2].push_back(pairs[i]);
    golden_.define_each("INPUT_{}", "N H W C", four_sizes(it_.inputs[0].values.shape()));
    golden_.define_each("PRE_PAD_{}", "N H W C", four_sizes(amounts[0], 0));
    golden_.define_each("POST_PAD_{}", "N H W C", four_sizes(amounts[1], 0));
    const bool has_value = it_.inputs.size() > 2 && it_.inputs[2].values.defined();
    golden_.define("PAD_VALUE", has_value ? integers_of(it_.inputs[2].values)[0] : it_.output.zero);
    golden_.arrays.push_back({"input_tensor", it_.inputs[0].values});
    add_output(y, "OUTPUT_SIZE");
  }

  void transpose() {
    const Tensor y = run({0});
    const auto four = [](Shape shape) {
      shape.resize(4);
      return c_list(shape);
    };
    Ints order = integers_of(it_.inputs[1].values);
    for (int64_t& axis : order) axis = normalize_axis(axis, rank_of(y.shape()));
    golden_.define("IN_DIM", four(it_.inputs[0].values.shape()));
    golden_.define("OUT_DIM", four(y.shape()));
    golden_.define("PERM", c_list(order));
    golden_.define("PERM_SIZE", order.size());
    golden_.arrays.push_back({"input_tensor", it_.inputs[0].values});
    add_output(y, "SIZE");
  }

 private:
  /// The inputs at these positions are the graph's, and the others are constants.
  Tensor run(const std::vector<int>& given) {
    LiteGraph graph;
    std::vector<std::string> names;
    names.reserve(it_.inputs.size());
    for (int i = 0; i < std::ssize(it_.inputs); ++i) {
      names.push_back(
          std::ranges::count(given, i) == 0
              ? graph.constant(it_.inputs[i])
              : graph.input(given.size() > 1 ? strf("input{}", i + 1) : "input", it_.inputs[i]));
    }
    graph.clamped(
        graph.add(it_.op, names, it_.inputs[given[0]].values.dtype(), it_.output, it_.options),
        it_.clamp);
    Tensor y = adopt_graph(graph, golden_);
    add_tflite({golden_.graph}, golden_);
    return y;
  }

  Ints bounds(const Tensor& y) const {
    const std::pair<int64_t, int64_t> all = integer_range(y.dtype());
    return {std::max(it_.clamp.first, all.first), std::min(it_.clamp.second, all.second)};
  }

  void add_output(const Tensor& y, const char* size) {
    golden_.define(size, y.size());
    golden_.arrays.push_back({"output", y});
  }

  const Builtin& it_;
  Golden& golden_;
};

bool is_plain_lstm(const Builtin& it) {
  for (int i = 0; i < kLstmInputs; ++i) {
    const bool is_needed = i < kLstmRecurrent + 4 || (i >= kLstmBiases && i < kLstmBiases + 4) ||
                           i == kLstmHidden || i == kLstmCell;
    if (is_needed != (i < std::ssize(it.inputs) && it.inputs[i].values.defined())) return false;
  }
  return it.op == "UNIDIRECTIONAL_SEQUENCE_LSTM" && rank_of(it.inputs[0].values.shape()) == 3;
}

}  // namespace

Tensor adopt_graph(const LiteGraph& graph, Golden& golden) {
  golden.graph = graph.finish();
  golden.outputs = golden.graph.run();
  return golden.outputs.at("output");
}

void define_multiplier(const std::string& name, double ratio, Golden& golden) {
  const Multiplier nearest = Multiplier::nearest(ratio);
  golden.define_each(name + "_{}", "MULTIPLIER SHIFT", {nearest.value, nearest.shift});
}

bool write_builtin(const Builtin& builtin, Golden& golden) {
  const std::string& op = builtin.op;
  const Coded& x = builtin.inputs[op == "TRANSPOSE_CONV" ? 2 : 0];
  const auto is_large = [](const Coded& each) { return each.values.shape().size() > 4; };
  if ((x.values.dtype() != DType::kInt8 && x.values.dtype() != DType::kInt16) ||
      x.levels.scales.empty() || builtin.output.scales.empty() ||
      std::ranges::any_of(builtin.inputs, is_large))
    return false;
  BuiltinWriter writer(builtin, golden);
  if (op == "TRANSPOSE_CONV") {
    writer.transposed_conv();
  } else if (op == "BATCH_MATMUL" && builtin.inputs[1].levels.scales.size() == 1) {
    writer.batch_matmul();
  } else if (op == "MINIMUM" || op == "MAXIMUM") {
    writer.extreme();
  } else if (op == "PAD" || op == "PADV2") {
    writer.pad();
  } else if (op == "TRANSPOSE") {
    writer.transpose();
  } else if (op == "SVDF") {
    write_svdf(builtin, golden);
  } else if (is_plain_lstm(builtin)) {
    write_lstm(builtin, golden);
  } else {
    return false;
  }
  golden.op = op == "PADV2" ? "pad" : is_plain_lstm(builtin) ? "lstm" : lower_case(op);
  return true;
}

}  // namespace opscope
