// Layers whose weights one side has in blocks of 8 bits or fewer, and the other as floats.
#pragma once

#include <set>

#include "debug/capture/tensor_source.h"
#include "opscope/numerics.h"

namespace opscope {

/// The names of their outputs. Empty unless the reference is a model, and just one side has any.
std::set<std::string> quantized_layers(const DebugImpl& ours, const TensorSource& reference);

/// Whether a node may round its activations to 8 bits, or may not, as its kernel likes.
bool may_round_activations(const ResolvedNode& node);

/// The few whose own error, over all of their rows, is largest next to their signal.
std::vector<DiffReport::Layer> worst_layers(const std::vector<TensorDiff>& rows,
                                            const std::set<std::string>& layers);

}  // namespace opscope
