// The forms of a decoder's graph that a generation runs. They keep its names and numbers.
#pragma once

#include <memory>

#include "executor/state/roles.h"

namespace opscope {

/// The model with another graph, whose further inputs follow the model's own.
Model with_graph(const Model& model, std::shared_ptr<const ResolvedGraph> graph);

/// With the branch in place of each If whose condition is this input.
Model with_branch(const Model& model, int condition, bool value);

/// Without the Concats of a past and nothing, by which exporters copy each into an empty cache.
Model without_copies(const Model& model, const std::vector<StatePair>& state);

/// With a further input, int64[batch,1,1], that picks the one token of each row that gets logits.
/// The model itself if its logits do not come from a product with constant weights.
Model with_one_token(const Model& model, int logits);

}  // namespace opscope
