// A model in a low precision, seen as layers of which any may be restored to float32.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "debug/mixing/assembly.h"
#include "graph/support.h"

namespace opscope {

struct LowLayer {
  NodeId head = kNone;          ///< The original's node that it is known by.
  std::vector<NodeId> nodes{};  ///< All of those that it stands for.
  std::vector<std::string> low_nodes{};
  std::vector<int> inputs{};  ///< The earlier layers whose results it reads in the low precision.

  /// A product, or a table of weights: what a low precision is for. The others only spare
  /// conversions between those.
  bool is_heavy = false;
};

using Restored = std::vector<bool>;  ///< By layer.
using LayerGroup = std::vector<int>;

class Lowering {
 public:
  explicit Lowering(Model original) : original_(std::move(original)) {}
  virtual ~Lowering() = default;

  const Model& original() const { return original_; }
  const ResolvedGraph& graph() const { return original_.impl().graph(); }
  const std::vector<LowLayer>& layers() const { return layers_; }  ///< Producers first.

  /// The sets of layers that are worth restoring together. They may overlap, and cover all.
  virtual std::vector<LayerGroup> groups() const = 0;

  virtual Mixture build(const Restored& restored) const = 0;

  /// With the light layers that no longer lead to or from a heavy one in the low precision.
  Restored closed(Restored restored) const;

 protected:
  /// The light layers that lead neither to nor from such a one.
  std::vector<bool> stranded(const Restored& restored) const;

  Model original_;
  std::vector<LowLayer> layers_;
};

bool is_product(const ResolvedNode& node);

/// A product, or a look-up in a table of weights.
bool is_heavy(const Program& program, const ResolvedNode& node);

/// `dtype` is float16 or bfloat16. Inputs and outputs stay as they are.
std::unique_ptr<Lowering> lower_to_half(const Model& original, DType dtype);

/// As a quantizer has done it, in any of its forms.
std::unique_ptr<Lowering> lower_as_in(const Model& original, const Model& quantized);

/// The model with both factors of each product in 8 bits over their own range.
Model with_rounded_factors(const Model& original);

}  // namespace opscope
