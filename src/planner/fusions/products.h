#pragma once

#include "planner/fusions/matcher.h"

namespace opscope {

/// The product's group, with room for every part.
Group product_at(const Matcher& m, NodeId id);

/// Blocks the chain if the node is a Gemm whose C is more than a bias.
void require_plain_bias(const Matcher& matcher, NodeId product, Chain& chain);

}  // namespace opscope
