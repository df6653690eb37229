#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace opscope {

struct StoredTensor {
  std::string name;
  TensorType type;
  std::string node;  ///< The Constant node that holds it, or else the one whose subgraph does.
};

/// All that a graph stores: its weights, then what its Constant nodes and its subgraphs hold. What
/// several calls of a function share is listed once.
std::vector<StoredTensor> stored_tensors(const Graph& graph);

}  // namespace opscope
