// The 8-bit floats, as ONNX defines them.
#pragma once

#include <cstdint>

#include "runtime/dtype.h"

namespace opscope {

float float8_to_float(DType dtype, std::uint8_t bits);

/// Rounds to nearest, ties to even. What is too large becomes the largest value if `saturate`, and
/// otherwise Inf, or NaN in a dtype that has no Inf.
std::uint8_t to_float8(DType dtype, double value, bool saturate = true);

}  // namespace opscope
