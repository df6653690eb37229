// What the ops on quantized tensors share.
#pragma once

#include "graph/op_def.h"

namespace opscope {

/// Which of a scale's or zero point's elements goes with each element of input 0, for
/// QuantizeLinear and DequantizeLinear. Input 0 is seen as [outer, size, inner].
struct QuantizedAxis {
  int64_t size = 1;  ///< 1 for one scale in all.
  int64_t inner = 1;
  int64_t block = 0;  ///< 0 for one scale at each position along the axis.

  int64_t scale_index(int64_t flat) const {
    const int64_t position = flat / inner % size;
    if (block == 0) return position;
    return (flat / inner / size * ceil_div(size, block) + position / block) * inner + flat % inner;
  }
};
QuantizedAxis quantized_axis(const OpContext& op);

/// What QuantizeLinear rounds its quotient to, before it rounds that to a level. This decides ties.
DType division_dtype(const OpContext& op);

/// The lowest and the highest value of an integer dtype of up to 32 bits.
std::pair<double, double> integer_range(DType dtype);

}  // namespace opscope
