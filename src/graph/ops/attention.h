// What ONNX's attention op shares with ONNX Runtime's.
#pragma once

#include "graph/composite.h"

namespace opscope {

/// From [batch, sequence, heads * size] to [batch, heads, sequence, size]; or as it is, at rank 4.
Part split_heads(Composite& c, const Part& x, int64_t heads);
Part join_heads(Composite& c, const Part& x);

/// 0 where a bool is true, and `otherwise` elsewhere.
Part additive_mask(Composite& c, const Part& allowed, double otherwise, DType dtype);

/// For each query and key, the key's position less the query's, if the first query is at 0.
Part key_distances(Composite& c, int64_t queries, int64_t keys);

struct Attended {
  Part output;
  std::array<Part, 4> scores;  ///< As they are, capped, masked, and after the softmax.
};

/// By the attributes `scale` and `softcap`. Neighbouring heads of q may share one of k and v. With
/// `guard`, a row that is wholly masked gets no weight.
Attended attend(Composite& c, const Part& q, const Part& k, const Part& v, const Part& mask,
                bool guard);

}  // namespace opscope
