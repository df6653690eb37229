// What the ops of .tflite files are built from. Each is a composite, whose node has the file's
// options as attributes, and its tensors' scales and zero points too.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>

#include "graph/ops/definitions.h"
#include "graph/ops/fixed_point_math.h"
#include "runtime/errors.h"

namespace opscope::tflite {

/// Integers that stand for (integer - zero) * scale. The scale is 0 for any other tensor.
struct Quantized {
  DType dtype = DType::kFloat32;
  float scale = 0;
  int64_t zero = 0;

  static Quantized input(const OpContext& op, int index = 0);
  static Quantized output(const OpContext& op);

  explicit operator bool() const { return scale != 0; }
};

/// One for each of `channels` output channels, or one for all.
std::vector<float> weight_scales(const OpContext& op, int input, int64_t channels);

/// The last stage of an integer op: scale, add the zero point, and clamp.
struct Rescale {
  /// To the node's output, within its fused activation.
  static Rescale to_output(const OpContext& op);
  static Rescale to(DType dtype, int64_t zero = 0);

  /// Each is rounded to a fixed-point multiplier, unless `in_floats`.
  Rescale by(const std::vector<double>& ratios, bool in_floats = false) const;

  DType dtype = DType::kInt32;
  int64_t zero = 0;
  int64_t low = 0;
  int64_t high = 0;

  // One, or one for each index of the last axis. The factors count only without multipliers.
  std::vector<double> factors{1};
  std::vector<Multiplier> multipliers{};

  int64_t finish(int64_t value) const { return std::clamp(value + zero, low, high); }
  Attributes attributes() const;
  Parts operands(Composite& c) const;  ///< The multipliers and the shifts.
  Part operator()(Composite& c, const Part& sums) const;
};

/// Applies a function of the level to a tensor of 8 or 16 bits, through a table.
Part tabulated(Composite& c, const Part& x, DType to,
               const std::function<int64_t(int64_t)>& function);
Part table_of(Composite& c, DType from, DType to, const std::function<int64_t(int64_t)>& function);

inline bool is_op(const Composite& c, std::string_view name) {
  return lower_case(c.op.node->op) == lower_case(name);
}

/// With the node's fused activation, in floats.
Part activated(Composite& c, const Part& x);

Part dequantized(Composite& c, int input);
Part quantized(Composite& c, const Part& reals);

/// A factor of a product.
struct Factor {
  Part values;
  int64_t zero = 0;
};

/// Integers multiplied exactly. Without a `rescale`, they are the sums with their bias: int32 for
/// bytes, and otherwise as wide as the bias, or int64.
Part integer_matmul(Composite& c, const Factor& a, const Factor& b, const Part& bias,
                    const std::optional<Rescale>& rescale);

/// The same for an image and its filters as ONNX has them, and a result that is NHWC.
Part integer_conv(Composite& c, const Factor& x, const Factor& filters, const Part& bias,
                  const Attributes& window, const std::optional<Rescale>& rescale);

/// Rows of floats by one of the node's inputs, [outputs, depth], in floats or in 8 bits. For those,
/// each row is rounded to 8 bits too.
Part real_dense(Composite& c, const Part& rows, int weights);

inline Part to_channels_first(Composite& c, const Part& x) {
  if (x.rank() != 4) throw invalid("expected an image of rank 4, found the shape {}", x.shape);
  return c.transpose(x, {0, 3, 1, 2});
}
inline Part to_channels_last(Composite& c, const Part& x) { return c.transpose(x, {0, 2, 3, 1}); }

/// `amounts` are as ONNX's Pad has them.
Part padded(Composite& c, const Part& x, const Ints& amounts, int64_t value);

/// Defines the ops in a list. `inputs` has their names, marked as in a signature.
class Definer {
 public:
  explicit Definer(OpDefs& ops) : ops_(ops) {}

  void operator()(std::string_view names, std::string_view inputs,
                  const std::function<Parts(Composite&)>& expand) const;

  /// For those whose output has the shape of their one input.
  void unary(std::string_view names, const std::function<Parts(Composite&)>& expand) const;

  OpDef& last() const { return ops_.back(); }

 private:
  OpDefs& ops_;
};

void define_stages(OpDefs& ops);
void define_products(const Definer& define);
void define_pools(const Definer& define);
void define_activations(const Definer& define);
void define_arithmetic(const Definer& define);
void define_movements(const Definer& define);
void define_sequences(const Definer& define);
void define_spectra(const Definer& define);

}  // namespace opscope::tflite
