// Tensors as comma-separated text, whose first line is "# " and the shape.
#pragma once

#include <string>
#include <string_view>

#include "opscope/tensor.h"

namespace opscope {

/// From float32, with a line for each run of the last axis.
std::string to_data_text(const Tensor& tensor);

/// To float32. Throws unless the shape is `expected`, and every value is finite.
Tensor from_data_text(std::string_view bytes, const Shape& expected);

}  // namespace opscope
