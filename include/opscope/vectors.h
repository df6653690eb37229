// Golden inputs and outputs for integer kernels, as C headers.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "opscope/debug_executor.h"

namespace opscope {

/// How a sum is rounded when it is multiplied by a Q31 multiplier and shifted.
enum class Rounding {
  kDouble,  ///< After each of the two.
  kSingle,  ///< Once, after both.
};

struct VectorArithmetic {
  int activation_bits = 8;  ///< 8 or 16.
  int weight_bits = 8;      ///< 8 or 4.
  int bias_bits = 0;        ///< 32 or 64, as are the sums. 0: four times `activation_bits`.

  /// A scale for each output channel's weights. Unset: as a quantized model has them, else for
  /// convolutions and not for fully connected layers.
  std::optional<bool> per_channel{};
  Rounding rounding = Rounding::kDouble;
};

struct SpecVectorOptions {
  std::vector<std::string> only{};      ///< Patterns with * and ? for the names of cases.
  std::optional<std::uint64_t> seed{};  ///< In place of the spec's.

  // Draw new data in place of what the folder keeps.
  bool regenerate_input = false;
  bool regenerate_weights = false;
  bool regenerate_biases = false;
};

struct NodeVectorOptions {
  std::string name{};  ///< Of the case; by default, the node's.
  VectorArithmetic arithmetic{};
};

/// A case that has been written.
struct VectorCase {
  std::string name{};  ///< As a C identifier, and its folder's name.
  std::string op{};
  std::filesystem::path folder{};
  TensorType output{};
  std::vector<std::string> warnings{};
  std::string node{};  ///< Empty for a case of a spec.
};

/// Writes each case of a JSON spec into a folder of its own inside `folder`. If any case is
/// refused, nothing is written.
std::vector<VectorCase> write_vectors(const std::filesystem::path& spec,
                                      const std::filesystem::path& folder,
                                      const SpecVectorOptions& options = {});

/// The same for one node, with the inputs that it has in this executor's run.
VectorCase write_vectors(DebugExecutor& executor, const NameOrIndex& node,
                         const std::filesystem::path& folder,
                         const NodeVectorOptions& options = {});

/// And for each of the model's layers, as "layer07_conv_2d" and the like.
std::vector<VectorCase> write_all_vectors(DebugExecutor& executor,
                                          const std::filesystem::path& folder,
                                          const VectorArithmetic& arithmetic = {});

}  // namespace opscope
