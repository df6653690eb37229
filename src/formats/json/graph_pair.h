// Graph JSON and the file of weights beside it, which are right only as a pair.
#pragma once

#include <filesystem>
#include <string_view>

#include "opscope/tensor.h"

namespace opscope {

std::filesystem::path weights_beside(const std::filesystem::path& graph);

/// Replaces both files or neither. Throws if someone else's file has the weights' name.
void write_graph_pair(const std::filesystem::path& graph, std::string_view text,
                      const TensorMap& weights);

}  // namespace opscope
