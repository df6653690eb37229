#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "opscope/tensor.h"

namespace opscope {

/// The dtypes that ops compute in. After them come the small ones, which only hold quantized
/// values.
inline constexpr int kDTypeCount = static_cast<int>(DType::kFloat64) + 1;
inline constexpr int kStoredDTypeCount = static_cast<int>(DType::kFloat8E5M2FNUZ) + 1;

constexpr bool is_small(DType dtype) { return dtype > DType::kFloat64; }
constexpr bool is_nibble(DType dtype) { return dtype == DType::kInt4 || dtype == DType::kUInt4; }
constexpr bool is_float8(DType dtype) { return dtype >= DType::kFloat8E4M3FN; }
constexpr bool is_float(DType dtype) { return dtype >= DType::kFloat16 && !is_nibble(dtype); }
constexpr bool is_half(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}
constexpr bool is_signed(DType dtype) {
  return (dtype >= DType::kInt8 && dtype <= DType::kInt64) || dtype == DType::kInt4;
}
constexpr bool is_unsigned(DType dtype) {
  return (dtype >= DType::kUInt8 && dtype <= DType::kUInt64) || dtype == DType::kUInt4;
}

/// What NumPy holds a dtype's values in: the dtype itself, or the nearest wider one that it has.
constexpr DType numpy_dtype(DType dtype) {
  if (is_nibble(dtype)) return is_signed(dtype) ? DType::kInt8 : DType::kUInt8;
  return dtype == DType::kBFloat16 || is_float8(dtype) ? DType::kFloat32 : dtype;
}

/// A set of dtypes, one bit each.
using DTypeSet = std::uint32_t;

constexpr DTypeSet only(DType dtype) { return 1U << static_cast<unsigned>(dtype); }

inline constexpr DTypeSet kAnyType = (1U << kDTypeCount) - 1;
inline constexpr DTypeSet kSmallTypes = ((1U << kStoredDTypeCount) - 1) & ~kAnyType;
inline constexpr DTypeSet kNumbers = kAnyType & ~only(DType::kBool);
inline constexpr DTypeSet kFloats = kAnyType & ~(only(DType::kFloat16) - 1);
inline constexpr DTypeSet kIntegers = kNumbers & ~kFloats;
inline constexpr DTypeSet kBytes = only(DType::kInt8) | only(DType::kUInt8);
inline constexpr DTypeSet kQuantized = kIntegers & ~only(DType::kInt64) & ~only(DType::kUInt64);
inline constexpr DTypeSet kIndices = only(DType::kInt32) | only(DType::kInt64);

/// "a floating-point type", "int32 or int64".
std::string describe_dtypes(DTypeSet set);

/// From NumPy's name, in any letter case.
DType parse_dtype(std::string_view name);

/// ONNX's TensorProto.DataType, which attributes such as Cast's `to` also use.
DType dtype_from_onnx(std::int64_t code);
int onnx_code(DType dtype);

}  // namespace opscope
