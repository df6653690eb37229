#pragma once

#include <variant>

#include "kernels/cuda/bodies/attention.h"
#include "kernels/cuda/bodies/data.h"
#include "kernels/cuda/bodies/elementwise.h"
#include "kernels/cuda/bodies/products.h"
#include "kernels/cuda/bodies/rows.h"

namespace opscope::cuda {

using Body = std::variant<Chain, Mixed, Narrow, Finish, Copy, Gather, Softmax, LayerNorm, SumRows,
                          ReduceColumns, DirectConv, Unfold, Pool, DirectMatMul, Attention>;

template <class T>
concept BlockBody = requires(const T& body) { body.blocks; };

}  // namespace opscope::cuda
