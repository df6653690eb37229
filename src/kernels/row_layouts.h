// The layouts that kernels working along rows ask for, on any device. Each function sets a kernel's
// input and output strides, and says how to walk the memory that results.
#pragma once

#include "graph/ops/definitions.h"
#include "kernels/kernel.h"

namespace opscope {

/// `outer` contiguous rows of `size`.
struct Lines {
  int64_t outer = 0;
  int64_t size = 0;
  float epsilon = 0;
};

Lines lay_out_softmax(const KernelRequest& request, Kernel& kernel);

/// The reason to decline unless it has one output, and a scale and a bias that are one row.
std::optional<std::string> not_plain_layer_norm(const KernelRequest& request);
Lines lay_out_layer_norm(const KernelRequest& request, Kernel& kernel);

/// The input becomes [outer, size, inner] in memory, and the output [outer, inner].
AxisSplit lay_out_reduction(const KernelRequest& request, Kernel& kernel);

/// For Concat's output: the order in memory of its largest input.
Strides concat_strides(const KernelRequest& request);

}  // namespace opscope
