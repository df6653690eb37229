#pragma once

#include "opscope/numerics.h"

namespace opscope {

struct Measured {
  TensorError error;

  /// The least rtol at which every element would pass. Infinite if masks differ.
  double needed_rtol = 0;

  /// Somewhere the two hold masks or bounds that are alike, but are those of different dtypes.
  bool other_limits = false;
};

/// The tensors have one shape, and any dtypes. `half` says that either side may have been float16,
/// where a mask is -65504.
Measured measure_error(const Tensor& ours, const Tensor& theirs, double atol, bool half);

/// Of the elements that are finite, and are not masks or bounds.
double root_mean_square(const Tensor& tensor, bool half = false);

/// `theirs` in our dtype, and with our masks and bounds where they are alike.
Tensor with_our_limits(const Tensor& theirs, const Tensor& ours, bool half);

/// `value`, changed by as much as `from` must be to become `to`. All have one shape and dtype.
Tensor shifted(const Tensor& value, const Tensor& from, const Tensor& to);

bool same_bits(const Tensor& a, const Tensor& b);

}  // namespace opscope
