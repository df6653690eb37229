#pragma once

#include "debug/numerics/layers.h"
#include "debug/numerics/quantizer.h"
#include "opscope/numerics.h"

namespace opscope {

struct Tolerance {
  double atol = 0;
  double own_rtol = 0;
  double wide_rtol = 0;  ///< For what is only inherited.
};

/// How far each tensor of a diff may be from the reference's. That widens along the graph, since a
/// tensor inherits the rounding of the coarsest before it.
class Tolerances {
 public:
  static constexpr double kInheritedWidening = 10;

  /// `ours` and `theirs` are what the two sides compute float32 tensors in.
  Tolerances(const DiffOptions& options, DType ours, DType theirs, bool across_quantization);

  /// To be told of every node, compared or not.
  void pass(const ResolvedNode& node) {
    inherits_levels_ |= may_round_apart(node) || may_round_activations(node);
  }

  /// A .tflite file's integer ops have one right result, which LiteRT's fast kernels only come
  /// near.
  void expect_another_runtime() { is_beside_runtime_ = true; }

  /// Only one side has some weights in blocks of a few bits.
  void expect_rounded_weights() { inherits_levels_ = true; }

  /// Whether a layer's own error is no more than its rounded weights, or else its rounded
  /// activations, account for. Single elements may be far off, so the whole tensor is judged.
  bool is_layer_noise(const TensorError& own, bool of_weights) const;

  /// For the next pair. `input_size` is the largest root mean square among the node's inputs.
  Tolerance next(const ResolvedNode& node, DType precision, double input_size,
                 const Coding* coding);

  /// The coarsest type that a pair of tensors with these dtypes was computed in.
  DType precision_of_pair(DType ours, DType theirs) const;

  /// The default for a node's own error in this dtype, or in any coarser one so far.
  double rounding_of(DType dtype) const;

  /// The SQNR of an error as large as the default tolerance, at this point in the graph.
  double decibels() const;

  /// Whether a mask may be float16's by now.
  bool is_half() const;

  /// Whether an error like this follows from values that two right kernels round to other levels,
  /// or from rounded layers beside their float original.
  bool is_rounding_noise(const TensorError& error) const;

 private:
  bool may_round_apart(const ResolvedNode& node) const {
    return rounds_to_levels(node) || (is_beside_runtime_ && tflite_coding(node));
  }

  const DiffOptions& options_;
  DType precision_;
  bool across_quantization_;
  bool inherits_levels_;
  bool is_beside_runtime_ = false;
  DType coarsest_ = DType::kFloat64;
};

/// An `atol` for values too small for the dtype: two steps of its subnormals, since converters
/// raise what would become 0 to one or two.
double underflow_of(DType dtype);

}  // namespace opscope
