#include "vectors/small_graph.h"

#include "executor/model_impl.h"
#include "opscope/graph_executor.h"

namespace opscope {

std::string SmallGraph::input(const std::string& name, const Tensor& value) {
  if (!value.defined()) return "";
  inputs[name] = value;
  file.graph.inputs.push_back({info_of(name, value.type()), {}});
  return name;
}

std::string SmallGraph::constant(const std::string& name, const Tensor& value) {
  if (!value.defined()) return "";
  file.graph.constants[name] = value;
  return name;
}

void SmallGraph::add(Node node, int opset) {
  file.opsets.emplace(node.domain, opset);
  file.graph.nodes.push_back(std::move(node));
}

TensorMap SmallGraph::run() const {
  GraphExecutor executor(model_of(file), {.threads = 1, .kernels = Kernels::kReference});
  for (const auto& [name, value] : inputs) executor.set_input(name, value);
  executor.run();
  TensorMap outputs;
  for (const std::string& name : file.graph.outputs) outputs[name] = executor.get_output(name);
  return outputs;
}

Tensor apply_op(const std::string& op, const std::vector<Tensor>& inputs, const Attributes& attrs) {
  SmallGraph graph;
  Node node{.name = op, .op = op, .outputs = {"y"}, .attrs = attrs};
  for (const Tensor& input : inputs)
    node.inputs.push_back(graph.input(strf("x{}", node.inputs.size()), input));
  graph.add(std::move(node));
  graph.file.graph.outputs = {"y"};
  return graph.run().at("y");
}

Tensor transposed(const Tensor& tensor, const Ints& order) {
  return apply_op("Transpose", {tensor}, {{"perm", order}});
}

Tensor reshaped(const Tensor& tensor, const Shape& shape) {
  return apply_op("Reshape", {tensor, Tensor::from({std::ssize(shape)}, shape)});
}

Tensor expanded(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  return apply_op("Expand", {tensor, Tensor::from({std::ssize(shape)}, shape)});
}

}  // namespace opscope
