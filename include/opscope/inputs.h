#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "opscope/model.h"
#include "opscope/tensor.h"

namespace opscope {

struct GenerateOptions {
  std::map<std::string, Shape> shapes{};       ///< By input name.
  std::map<std::string, std::int64_t> dims{};  ///< By symbol.
  std::uint64_t seed = 0;

  std::map<std::string, std::string> state{};  ///< As an executor's: those inputs get their start.
  bool decodes = false;                        ///< So does a cache that has the usual names.
};

/// Makes a valid value for each input of `model` that `given` lacks: indices within range, masks of
/// ones, token types of zero, positions in sequence after any past, and other floats from a normal
/// distribution. Symbolic dimensions come from `given` and `options`; one that is left open is an
/// error.
TensorMap generate_inputs(const Model& model, const TensorMap& given = {},
                          const GenerateOptions& options = {});

}  // namespace opscope
