#pragma once

#include <string>
#include <vector>

#include "graph/resolved.h"

namespace opscope {

/// Each node's PyTorch module, such as "layer1.0.conv1", or "". The dynamo exporter leaves it in
/// metadata, and the legacy one in names such as "/layer1/layer1.0/conv1/Conv".
std::vector<std::string> modules_of(const std::vector<const Node*>& nodes);
std::vector<std::string> modules_of(const ResolvedGraph& graph);

/// With * for each part that is a number: "layer1.*.conv1".
std::string merge_repeats(const std::string& module);

}  // namespace opscope
