// Bringing together a TVM model's graph, library and weights.
#pragma once

#include "formats/model_files.h"
#include "opscope/model.h"

namespace opscope {

/// Reads any model. For a TVM model, that takes in the weights that come with its library or its
/// package. Native code is loaded only if `options` name it or allow it.
GraphFile read_model(const Bytes& content, const std::filesystem::path& path,
                     const LoadOptions& options);

/// Gives placeholders their values. Every tensor must be one's, and fit it.
void apply_tvm_params(GraphFile& file, const TensorMap& params);

/// The files that a model's own file names, relative to its folder. No native code is loaded.
std::vector<std::string> weight_files(const std::filesystem::path& model);

}  // namespace opscope
