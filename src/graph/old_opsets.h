#pragma once

#include "graph/graph.h"

namespace opscope {

/// The graph in the terms of today's op definitions; from opset 7 on, the same one. Where no op of
/// today means what a node does, the node gets a definition of its own. A second upgrade changes
/// nothing, so the result can be saved under the old opset.
GraphPtr upgrade_old_opset(GraphPtr graph, int opset);

}  // namespace opscope
