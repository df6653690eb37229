#pragma once

#include <array>

#include "kernels/kernel.h"

namespace opscope {

/// Fused attention as a batch of heads: q [queries, depth], k [depth, keys], v [keys, value_depth],
/// a mask [queries, keys] and the output [queries, value_depth], in that order.
struct AttentionLayout {
  Shape heads;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t value_depth = 0;
  std::array<Strides, 5> strides;  ///< Over the heads' axes, then the rows and the columns.

  int64_t row_stride(int operand) const { return strides[operand][heads.size()]; }
  int64_t column_stride(int operand) const { return strides[operand].back(); }
};

/// Reads every input as it lies. The output has its heads side by side within each query, which
/// makes the Transpose and Reshape that usually follow into views.
AttentionLayout lay_out_attention(const KernelRequest& request, Kernel& kernel);

}  // namespace opscope
