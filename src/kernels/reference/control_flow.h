#pragma once

#include <optional>
#include <vector>

#include "kernels/reference/reference.h"

namespace opscope {

/// Runs one of the node's subgraphs on its own inputs, and what it reads of the graphs around it.
std::vector<Tensor> run_body(const ReferenceCall& call, int index, std::vector<Tensor> inputs,
                             std::optional<int64_t> trip);

/// How many of the node's inputs are its own, and not there for its subgraphs to read.
int own_input_count(const ReferenceCall& call);

/// Throws if they are over the limit.
void check_trips(int64_t trips);

void add_sequence_references(ReferenceKernels& kernels);

}  // namespace opscope
