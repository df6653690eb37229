// A layer in real numbers, and its integer-only form.
#pragma once

#include <cmath>

#include "graph/ops/definitions.h"
#include "vectors/lite_graph.h"

namespace opscope {

struct Layer {
  enum Op { kConv, kDepthwise, kFullyConnected, kAveragePool, kMaxPool, kAdd, kMul, kSoftmax };

  /// In that order. With "quantized_" in front, each is an op of the domain "opscope".
  static const std::vector<std::string>& op_names();

  bool has_weights() const { return op <= kFullyConnected; }
  bool is_pool() const { return op == kAveragePool || op == kMaxPool; }
  bool has_window() const { return op <= kDepthwise || is_pool(); }

  Op op = kConv;
  VectorArithmetic arithmetic{};
  std::vector<RealTensor> inputs{};  ///< Laid out as that op takes them, and so are the weights.
  RealTensor weights{};
  Tensor bias{};
  std::optional<Levels> output{};
  Attributes window{};
  float beta = 1;           ///< Of a softmax,
  bool is_widened = false;  ///< and whether its output has 16 bits from 8.

  // The activation, as a range of real values and as one of levels.
  double low = -INFINITY;
  double high = INFINITY;
  std::pair<int64_t, int64_t> clamp{INT16_MIN, INT16_MAX};
};

/// Throws unless the widths exist and go together.
void check_arithmetic(const VectorArithmetic& arithmetic);

/// In [batches, height, width, channels].
Shape as_image(const Shape& shape);

// The macros of a case's first input, its output and its window.
void define_input(const Shape& shape, Golden& golden);
void define_output(const Shape& shape, Golden& golden);
void define_window(const Window& window, Golden& golden);

/// The levels that an activation and a clamp both let through.
std::pair<int64_t, int64_t> clamp_of(const Layer& layer, const Levels& output);

/// The layer's own, or else calibrated, for an input of these levels.
Levels levels_of_weights(const Layer& layer, const Levels& input);

/// Those of a product's sums, for each of its output channels.
Levels levels_of_sums(const Levels& input, const Levels& weights, int64_t filters);

/// Adds the arrays and the macros of a product's weights. Returns the multipliers and the shifts.
std::pair<Tensor, Tensor> define_weights(const Levels& input, const Coded& weights,
                                         const Tensor& bias, const Levels& output, Golden& golden);

/// A layer's integers.
struct CodedLayer {
  std::vector<Coded> inputs{};
  Coded weights{};
  Coded bias{};  ///< Of zeros, if the layer has none.
  Levels output{};
  std::pair<int64_t, int64_t> clamp{INT16_MIN, INT16_MAX};
  Window window{};
};

/// The ways to state it in LiteRT's ops, the plainest first.
std::vector<SmallGraph> as_builtins(const Layer& layer, const CodedLayer& coded);

/// Calibrates whatever has no levels yet, runs the op, and fills in `golden`, which has its name.
void quantize_layer(const Layer& layer, Golden& golden);

}  // namespace opscope
