#pragma once

#include "runtimes/source_graph.h"
#include "runtimes/steps/kernel_log.h"

namespace opscope {

/// What a runtime's kernel does of the source graph. No node is in two kernels.
struct Traced {
  std::vector<int> nodes{};  ///< Producers first.
  int part_of = kNone;       ///< Without nodes: one that it computes together with another kernel.
  bool is_layout = false;    ///< Without either: it only moves or converts a tensor.
};

/// Whether a kernel of this op is made around a node of that one.
bool resembles(const std::string& kernel, const std::string& node);

/// For each kernel. They are in the order in which they run.
std::vector<Traced> trace_to_nodes(const SourceGraph& graph,
                                   const std::vector<ForeignKernel>& kernels);

}  // namespace opscope
