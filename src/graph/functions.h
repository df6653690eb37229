#pragma once

#include "graph/graph.h"

namespace opscope {

/// The op, in the domain "opscope", that takes an inlined call's place: it passes each input on.
inline constexpr std::string_view kFunctionResults = "Results";

/// The file's graph with every call of a model-local function replaced by the function's body. The
/// call keeps its name and index; the body's nodes and tensors go last, named "CALL/NAME".
Graph inline_functions(const GraphFile& file);

}  // namespace opscope
