#include "runtime/float8.h"

#include <algorithm>
#include <cmath>

namespace opscope {
namespace {

struct Float8 {
  int mantissa_bits;
  int bias;
  int largest;         ///< The bits of the largest finite value.
  bool unsigned_zero;  ///< What would be -0 is the one NaN.
};

Float8 float8_of(DType dtype) {
  switch (dtype) {
    case DType::kFloat8E4M3FN: return {3, 7, 0x7E, false};
    case DType::kFloat8E4M3FNUZ: return {3, 8, 0x7F, true};
    case DType::kFloat8E5M2: return {2, 15, 0x7B, false};
    default: return {2, 16, 0x7F, true};
  }
}

}  // namespace

float float8_to_float(DType dtype, std::uint8_t bits) {
  const Float8 format = float8_of(dtype);
  if (format.unsigned_zero && bits == 0x80) return NAN;
  const int rest = bits & 0x7F;
  const int exponent = std::max(rest >> format.mantissa_bits, 1);
  const int digits = rest - ((exponent - 1) << format.mantissa_bits);
  float magnitude =
      std::ldexp(static_cast<float>(digits), exponent - format.bias - format.mantissa_bits);
  if (rest > format.largest)
    magnitude = dtype == DType::kFloat8E5M2 && rest == 0x7C ? INFINITY : NAN;
  return (bits & 0x80) ? -magnitude : magnitude;
}

std::uint8_t to_float8(DType dtype, double value, bool saturate) {
  const Float8 format = float8_of(dtype);
  const int sign = std::signbit(value) ? 0x80 : 0;
  if (std::isnan(value)) return format.unsigned_zero ? 0x80 : sign | 0x7F;
  const double size = std::min(std::abs(value), 0x1p20);
  const int exponent = std::ilogb(std::max(size, std::ldexp(1, 1 - format.bias)));
  // The leading digit, and a carry out of rounding, both add to the exponent field.
  const int bits =
      ((exponent + format.bias - 1) << format.mantissa_bits) +
      static_cast<int>(std::nearbyint(std::ldexp(size, format.mantissa_bits - exponent)));
  if (bits <= format.largest) return bits == 0 && format.unsigned_zero ? 0 : sign | bits;
  if (saturate) return sign | format.largest;
  return format.unsigned_zero ? 0x80 : sign | (format.largest + 1);
}

}  // namespace opscope
