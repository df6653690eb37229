#pragma once

#include <vector>

#include "graph/op_def.h"

namespace opscope {

void define_sequence_ops(std::vector<OpDef>& ops);
void define_optional_ops(std::vector<OpDef>& ops);

/// Scan as opset 8 has it: over a batch, each of whose members has a length of its own.
const Op& batched_scan();

}  // namespace opscope
