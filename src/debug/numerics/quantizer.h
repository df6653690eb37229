// How a model that ONNX Runtime's quantizer wrote relates to its float original.
#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "planner/program.h"

namespace opscope {

/// Integers that stand for (integer - zero) * scale.
struct Coding {
  DType dtype = DType::kUInt8;
  std::vector<float> scales{1};
  std::vector<float> zeros{0};
  int axis = 0;  ///< Along which they vary, if there are several.

  /// One scale that spans a tensor's finite values and 0. Signed is symmetric, as for weights.
  static Coding spanning(const Tensor& values, bool is_signed);

  Tensor encode(const Tensor& values) const;
  Tensor decode(const Tensor& integers) const;
  double level() const;  ///< The largest scale.
};

/// A tensor of the quantized model, and the original's tensor that it stands for.
struct Counterpart {
  std::string original;
  std::optional<Coding> coding;  ///< Empty if it is worked out during the run.
  NodeId maker = kNone;          ///< The node that computed the values, before any rounding.
};

struct Quantization {
  std::map<std::string, Counterpart> counterparts;  ///< By the quantized model's names.

  /// Tensors that stand for nothing in the original, even if they have a namesake there.
  std::set<std::string> added;
};

struct Range {
  double low = -INFINITY;
  double high = INFINITY;

  bool is_bounded() const { return low > -INFINITY || high < INFINITY; }
  Tensor clamp(const Tensor& values) const;
};

/// By name, the tensors that are read only through a Relu or a Clip, and what those let through.
std::map<std::string, Range> ranges_in_use(const Program& program);

/// Whether a node's integer outputs are rounded reals, which two right kernels may round apart.
bool rounds_to_levels(const ResolvedNode& node);

/// For a node of a .tflite file whose output is quantized.
std::optional<Coding> tflite_coding(const ResolvedNode& node);

/// Whether this input of a node is a quantization scale.
bool is_scale(const ResolvedNode& node, std::size_t input);

bool is_quantized(const ResolvedGraph& graph);

/// `original` may be null. Then a Relu or a Clip that the QOperator form dropped is not seen.
Quantization follow_quantizer(const Program& quantized, const ResolvedGraph* original);

/// By the name of its integers: each weight that is further from the original's than rounding would
/// leave it, and a sentence on that.
std::map<std::string, std::string> misrounded_weights(const Program& quantized,
                                                      const Program& original);

/// A bias, as its 32-bit integers give it back.
struct StoredBias {
  Tensor values;
  double level = 0;  ///< The largest scale.
};

/// By the original's names.
std::map<std::string, StoredBias> quantized_biases(const Program& quantized,
                                                   const ResolvedGraph& original);

/// The original's other tensors that are quantized, weights too, and how. A coding is empty if it
/// follows from the tensor's values.
std::map<std::string, std::optional<Coding>> quantized_tensors(const Program& quantized,
                                                               const ResolvedGraph& original);

}  // namespace opscope
