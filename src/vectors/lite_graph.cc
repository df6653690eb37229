#include "vectors/lite_graph.h"

#include <algorithm>
#include <cmath>

#include "formats/model_files.h"
#include "graph/ops/definitions.h"
#include "graph/ops/quantized.h"
#include "graph/ops/tflite/builtins.h"
#include "runtime/elements.h"

namespace opscope {
namespace {

std::string as_file(const SmallGraph& graph) {
  SmallGraph all = graph;
  std::vector<std::string>& outputs = all.file.graph.outputs;
  outputs.clear();
  for (const Node& node : graph.file.graph.nodes)
    outputs.insert(outputs.end(), node.outputs.begin(), node.outputs.end());
  TensorMap tensors = all.run();
  tensors.insert(graph.inputs.begin(), graph.inputs.end());
  std::map<std::string, TensorType> types;
  for (const auto& [name, tensor] : tensors) types[name] = tensor.type();
  return tflite_bytes(graph.file, types);
}

/// With its variables as they are at the start.
Tensor output_of_file(const std::string& content, const SmallGraph& source) {
  const auto held = std::make_shared<const std::string>(content);
  SmallGraph read{read_tflite({*held, held}), {}};
  for (const StoredState& state : read.file.state) read.inputs[state.input] = state.start;
  for (const Declaration& input : read.file.graph.inputs) {
    if (!read.inputs.contains(input.name)) read.inputs[input.name] = source.inputs.at(input.name);
  }
  return read.run().at(read.file.graph.outputs[0]);
}

}  // namespace

Coded plain_integers(const Ints& values, const Shape& shape) {
  return {Tensor::from(shape, values).cast(DType::kInt32)};
}

std::string LiteGraph::input(const std::string& name, const Coded& tensor) {
  known_.insert({name, {tensor.values.dtype(), tensor.levels}});
  return graph_.input(name, tensor.values);
}

std::string LiteGraph::constant(const Coded& tensor) {
  const std::string name = graph_.constant(strf("constant{}", known_.size()), tensor.values);
  known_.insert({name, {tensor.values.dtype(), tensor.levels}});
  return name;
}

std::string LiteGraph::add(const std::string& op, const std::vector<std::string>& inputs, DType to,
                           const Levels& levels, Attributes options) {
  const std::string name = strf("{}{}", lower_case(op), known_.size());
  std::vector<double> scales;
  Ints zeros;
  for (const std::string& input : inputs) {
    const Known& it = known_.at(input);
    scales.push_back(it.levels.scales.empty() ? 0 : it.levels.scale());
    zeros.push_back(it.levels.zero);
    if (it.levels.scales.size() < 2 || size_of(it.dtype) > 1) continue;
    options.set("weight_scales",
                std::vector<double>(it.levels.scales.begin(), it.levels.scales.end()));
    options.set("weight_axis", op == "DEPTHWISE_CONV_2D" ? 3 : 0);
  }
  options.set("to", onnx_code(to));
  options.set("input_scales", scales);
  options.set("input_zero_points", zeros);
  options.set("output_scale", levels.scales.empty() ? 0. : levels.scale());
  options.set("output_zero_point", levels.zero);
  Node node{.name = name,
            .op = op,
            .domain = kTfliteDomain,
            .inputs = inputs,
            .outputs = {name},
            .attrs = std::move(options)};
  known_.insert({name, {to, levels}});
  for (const int variable : tflite::variable_inputs(op))
    known_.insert({node.outputs.emplace_back(strf("{}/state{}", name, variable)),
                   known_.at(inputs[variable])});
  graph_.add(std::move(node));
  return name;
}

std::string LiteGraph::add(const std::string& op, const std::vector<std::string>& inputs,
                           Attributes options) {
  const Known first = known_.at(inputs[0]);
  return add(op, inputs, first.dtype, first.levels, std::move(options));
}

std::string LiteGraph::clamped(const std::string& x, std::pair<int64_t, int64_t> range) {
  const Known it = known_.at(x);
  const std::pair<int64_t, int64_t> all = integer_range(it.dtype);
  range = {std::max(range.first, all.first), std::min(range.second, all.second)};
  Node& last = graph_.file.graph.nodes.back();
  if (range != all && range.first == it.levels.zero &&
      std::ranges::count(tflite::options_of(last.op).fields, "activation", &tflite::Option::name) >
          0) {
    const double six =
        std::min<double>(std::round(6 / it.levels.scale()) + static_cast<double>(it.levels.zero),
                         static_cast<double>(all.second));
    if (range.second == all.second || static_cast<double>(range.second) == six) {
      last.attrs.set("activation", range.second == all.second ? 1 : 3);
      return x;
    }
  }
  const auto bound = [&](int64_t level) {
    return constant({Tensor::from({1}, {level}).cast(it.dtype), it.levels});
  };
  const std::string above = range.first > all.first ? add("MAXIMUM", {x, bound(range.first)}) : x;
  return range.second < all.second ? add("MINIMUM", {above, bound(range.second)}) : above;
}

SmallGraph LiteGraph::finish() const {
  SmallGraph result = graph_;
  result.file.graph.outputs = {result.file.graph.nodes.back().outputs[0] = "output"};
  return result;
}

std::string difference_between(const Tensor& a, const Tensor& b) {
  if (a.size() != b.size()) return "its shape";
  const Tensor first = a.cast(DType::kFloat64);
  const Tensor second = b.cast(DType::kFloat64);
  int64_t count = 0;
  double most = 0;
  for (int64_t i = 0; i < a.size(); ++i) {
    const double gap = std::abs(first.data<double>()[i] - second.data<double>()[i]);
    count += gap > 0 ? 1 : 0;
    most = std::fmax(most, gap);
  }
  return count == 0 ? "" : strf("{} of {} values, by up to {}", count, a.size(), most);
}

void add_tflite(const std::vector<SmallGraph>& candidates, Golden& golden) {
  const Tensor& wanted = golden.outputs.at(golden.graph.file.graph.outputs[0]);
  std::string warning;
  for (const SmallGraph& candidate : candidates) {
    const std::string content = as_file(candidate);
    const std::string difference = difference_between(output_of_file(content, candidate), wanted);
    if (golden.tflite.empty())
      warning =
          strf("LiteRT has no such arithmetic, so model.tflite's output differs in {}", difference);
    if (golden.tflite.empty() || difference.empty()) golden.tflite = content;
    if (difference.empty()) return;
  }
  golden.warnings.push_back(warning);
}

}  // namespace opscope
