#pragma once

#include "graph/ops/definitions.h"
#include "kernels/kernel.h"

namespace opscope {

/// The shapes and strides of a batch of products. Where every product has the same right-hand
/// matrix and the left-hand rows are evenly spaced, it is one tall product instead.
struct MatMulBatch {
  MatMulBatch(const KernelRequest& request, const Strides& a_strides, const Strides& b_strides);

  bool shares_b() const;

  MatMulGeometry geometry;
  Strides a;  ///< Over the batch's axes, then the rows and the columns.
  Strides b;
};

/// Whether input 2, if there is one, is a value for each column to be added as it is.
bool has_plain_bias(const KernelRequest& request);

}  // namespace opscope
