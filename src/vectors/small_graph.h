// A few nodes put together in memory, and run on the reference kernels, which give the same bits on
// every machine.
#pragma once

#include "graph/graph.h"

namespace opscope {

struct SmallGraph {
  GraphFile file{.graph = {}, .functions = {}, .opsets = {{"", kDefaultOpset}}};
  TensorMap inputs;

  // Each returns the name; "" for an undefined tensor.
  std::string input(const std::string& name, const Tensor& value);
  std::string constant(const std::string& name, const Tensor& value);

  void add(Node node, int opset = 1);  ///< `opset` is for a domain that the file lacks so far.
  TensorMap run() const;
};

/// One of ONNX's ops. An undefined tensor is an omitted input.
Tensor apply_op(const std::string& op, const std::vector<Tensor>& inputs,
                const Attributes& attrs = {});

Tensor transposed(const Tensor& tensor, const Ints& order);
Tensor reshaped(const Tensor& tensor, const Shape& shape);
Tensor expanded(const Tensor& tensor, const Shape& shape);

}  // namespace opscope
