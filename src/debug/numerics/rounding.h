// Whether a quantized layer is broken, or merely rounded.
#pragma once

#include <string>

#include "opscope/tensor.h"

namespace opscope {

/// What rounding would not do to a layer's result; "" if there is nothing. Rounding adds noise, and
/// leaves the gain and the mean as they were. `level` is the result's step, or 0 if it has none.
std::string bias_in(const Tensor& quantized, const Tensor& original, double level);

}  // namespace opscope
