#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "runtime/strided.h"

namespace opscope {

struct Operand {
  bool present = false;
  DType dtype = DType::kFloat32;
  Shape shape;
  Strides strides;    ///< Known once the tensor is placed: to views and kernels, not to inference.
  Constant constant;  ///< Its value, if that is known before the run.
};

/// `axis` counted from the front. Throws unless it is in [-rank, rank).
int normalize_axis(int64_t axis, int rank);

/// A node with concrete input shapes, as op definitions and kernels see it.
struct OpContext {
  const Node* node = nullptr;
  int opset = kDefaultOpset;
  int output_count = 1;
  std::vector<Operand> inputs;
  const Op* definition = nullptr;  ///< If null, the node's op is looked up by its name.

  AttributeReader attrs() const;
  int input_count() const { return static_cast<int>(inputs.size()); }
  bool has(int input) const { return input < input_count() && inputs[input].present; }
  const Shape& shape(int input) const { return inputs[input].shape; }
  const Strides& strides(int input) const { return inputs[input].strides; }
  DType dtype(int input) const { return inputs[input].dtype; }
  int rank(int input) const { return rank_of(shape(input)); }

  /// The values of an input that the op's signature marks with "!".
  Ints ints(int input) const;
  std::vector<double> reals(int input) const;

  /// The single value of a constant input.
  double scalar(int input) const;

  /// Values that older opsets give as an attribute and newer ones as an input.
  std::optional<Ints> ints(std::string_view attribute, int input) const;

  /// The attribute "axis", counted from the front, for input 0.
  int axis() const { return normalize_axis(attrs().integer("axis"), rank(0)); }
  int axis(int64_t fallback) const;

  void expect_rank(int input, int at_least, int at_most = kAnyRank) const;
  void expect_shape(int input, const Shape& expected) const;
  void expect_one_element(int input) const;

  static constexpr int kAnyRank = 1 << 20;
};

/// Which of `rank` axes are listed. Throws for a repeated one.
std::vector<bool> axis_mask(const Ints& axes, int rank);

}  // namespace opscope
