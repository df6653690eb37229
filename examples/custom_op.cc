// A program that needs no files: its graph, its weights and one of its ops are all linked in.
#include <opscope/opscope.h>

#include <array>
#include <cmath>
#include <iostream>

namespace {

constexpr const char* kGraph = R"({
  "format": "opscope", "version": 1,
  "inputs": [{"name": "x", "dtype": "float32", "shape": ["batch", 2]}],
  "nodes": [
    {"op": "MatMul", "inputs": ["x", "w"], "outputs": ["h"]},
    {"op": "Snap", "domain": "example", "inputs": ["h"], "outputs": ["y"], "attrs": {"step": 0.5}}
  ],
  "outputs": ["y"]
})";

constexpr std::array<float, 4> kWeights{1, -1, 2, 0.5};

void snap(const opscope::OpCall& call) {
  const auto step = static_cast<float>(call.node.float_attr("step", 1));
  const std::span<const float> x = call.inputs[0].data<float>();
  const std::span<float> y = call.outputs[0].data<float>();
  for (std::size_t i = 0; i < x.size(); ++i) y[i] = std::round(x[i] / step) * step;
}

opscope::Tensor linked_weight(const std::string& name) {
  if (name != "w") return {};
  return opscope::Tensor::borrow(opscope::DType::kFloat32, {2, 2}, kWeights.data());
}

}  // namespace

int main() try {
  opscope::register_op({.name = "Snap", .domain = "example", .run = snap});
  opscope::GraphExecutor exec(opscope::Model::parse(kGraph, {.weights = linked_weight}));
  exec.set_input("x", opscope::Tensor::from<float>({1, 2}, {1.1F, 0.2F}));
  exec.run();
  const opscope::Tensor y = exec.get_output("y");
  std::cout << y.data<float>()[0] << ' ' << y.data<float>()[1] << '\n';  // 1.5 -1
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
