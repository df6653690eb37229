#pragma once

#include <functional>

#include "debug/stepper.h"
#include "opscope/debug_executor.h"

namespace opscope {

/// `position` orders tensors as the graph does; a subgraph's have that of their outermost node.
using Receiver = std::function<void(CapturedTensor, int64_t position)>;

/// Runs the graph, or what `until` needs unless that is kNone, and hands over the chosen tensors.
void capture_tensors(GraphExecutor::Impl& session, Stepper& stepper, NodeId until,
                     const CaptureOptions& options, const Receiver& receive);

/// Throws for a pattern that matches nothing in the graph or its subgraphs.
void check_patterns(const ResolvedGraph& graph, const std::vector<std::string>& patterns);

}  // namespace opscope
