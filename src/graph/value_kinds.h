// Which of a node's values are sequences or optionals.
#pragma once

#include <vector>

#include "graph/op_def.h"

namespace opscope {

using ValueKinds = std::vector<ValueKind>;

/// For a node's own inputs.
void check_input_kinds(const Op& op, const Node& node, const ValueKinds& inputs);

/// Those of a node's outputs, once its dtypes have been checked. `bodies` has the kinds of each
/// subgraph's outputs.
ValueKinds infer_kinds(const Op& op, const Node& node, const ValueKinds& inputs,
                       const std::vector<ValueKinds>& bodies, std::size_t output_count);

/// The kind of one of a subgraph's own inputs.
ValueKind body_input_kind(const Op& op, const ValueKinds& inputs, const Graph& body,
                          std::size_t index);

/// The op that runs in the place of `op` for inputs of these kinds.
const Op* op_for_kinds(const Op* op, const ValueKinds& inputs);

}  // namespace opscope
