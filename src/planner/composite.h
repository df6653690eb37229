#pragma once

#include <map>

#include "kernels/kernel.h"

namespace opscope {

/// The graph that a composite node stands for. Its nodes and tensors are named "NODE/Op_3".
struct Expansion {
  std::shared_ptr<const ResolvedGraph> graph;
  std::map<ValueId, int> inputs;  ///< To their positions among the node's.
};

Expansion expand_composite(const KernelRequest& request);

}  // namespace opscope
