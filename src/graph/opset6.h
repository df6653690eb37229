#pragma once

#include "graph/graph.h"

namespace opscope {

/// A graph of opset 6, without the attributes that opset 7 dropped. A node that lines up its inputs
/// in the old way gets a definition of its own.
Graph upgrade_opset6(Graph graph);

}  // namespace opscope
