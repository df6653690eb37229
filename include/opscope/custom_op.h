#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "opscope/tensor.h"

namespace opscope {

/// The node that a custom op is being asked about.
class OpNodeView {
 public:
  virtual ~OpNodeView() = default;

  virtual const std::string& name() const = 0;
  virtual std::vector<TensorType> input_types() const = 0;

  // Each gives `fallback` for a missing attribute, and throws for one of another type.
  virtual std::int64_t int_attr(const std::string& name, std::int64_t fallback) const = 0;
  virtual double float_attr(const std::string& name, double fallback) const = 0;
  virtual std::string string_attr(const std::string& name, std::string fallback) const = 0;
  virtual std::vector<std::int64_t> ints_attr(const std::string& name,
                                              std::vector<std::int64_t> fallback) const = 0;
  virtual std::vector<double> floats_attr(const std::string& name,
                                          std::vector<double> fallback) const = 0;
};

/// One call of a custom op. The tensors are borrowed until it returns.
struct OpCall {
  const OpNodeView& node;
  const std::vector<Tensor>& inputs;
  std::vector<Tensor>& outputs;  ///< Already allocated: fill them.
  bool replay = false;           ///< The call is for timing or recomputation: have no side effects.
};

/// An op that runs on the CPU.
struct CustomOp {
  std::string name{};
  std::string domain{};

  /// One for each output. If empty, every output has the first input's dtype.
  std::vector<DType> output_dtypes{};

  /// One for each output. If unset, every output has the first input's shape.
  std::function<std::vector<Shape>(const OpNodeView&)> output_shapes{};

  std::function<void(const OpCall&)> run{};

  /// If so, its nodes are never folded to constants or dropped as unused.
  bool has_side_effects = false;
};

/// Makes an op available to models loaded from now on. Its name must be new to its domain.
void register_op(CustomOp op);

}  // namespace opscope
