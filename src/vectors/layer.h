// A layer in real numbers, and its integer-only form.
#pragma once

#include <cmath>

#include "vectors/golden.h"
#include "vectors/levels.h"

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

  // The activation, as a range of real values and as one of levels.
  double low = -INFINITY;
  double high = INFINITY;
  std::pair<int64_t, int64_t> clamp{INT16_MIN, INT16_MAX};
};

/// Throws unless the widths exist and go together.
void check_arithmetic(const VectorArithmetic& arithmetic);

/// Calibrates whatever has no levels yet, runs the op, and fills in `golden`, which has its name.
void quantize_layer(const Layer& layer, Golden& golden);

}  // namespace opscope
