#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "opscope/tensor.h"

namespace opscope {

inline constexpr int kDTypeCount = static_cast<int>(DType::kFloat64) + 1;

constexpr bool is_float(DType dtype) { return dtype >= DType::kFloat16; }
constexpr bool is_half(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}
constexpr bool is_signed(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kInt64; }
constexpr bool is_unsigned(DType dtype) {
  return dtype >= DType::kUInt8 && dtype <= DType::kUInt64;
}

/// A set of dtypes, one bit each.
using DTypeSet = std::uint32_t;

constexpr DTypeSet only(DType dtype) { return 1U << static_cast<unsigned>(dtype); }

inline constexpr DTypeSet kAnyType = (1U << kDTypeCount) - 1;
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
