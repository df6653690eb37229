#include "runtime/dtype.h"

#include <array>

#include "runtime/errors.h"

namespace opscope {
namespace {

struct DTypeRow {
  std::string_view name;
  std::size_t size;
  int onnx;
};

constexpr std::array<DTypeRow, kStoredDTypeCount> kRows{{
    {"bool", 1, 9},
    {"int8", 1, 3},
    {"int16", 2, 5},
    {"int32", 4, 6},
    {"int64", 8, 7},
    {"uint8", 1, 2},
    {"uint16", 2, 4},
    {"uint32", 4, 12},
    {"uint64", 8, 13},
    {"float16", 2, 10},
    {"bfloat16", 2, 16},
    {"float32", 4, 1},
    {"float64", 8, 11},
    {"int4", 1, 22},
    {"uint4", 1, 21},
    {"float8e4m3fn", 1, 17},
    {"float8e4m3fnuz", 1, 18},
    {"float8e5m2", 1, 19},
    {"float8e5m2fnuz", 1, 20},
}};

const DTypeRow& row(DType dtype) { return kRows[static_cast<std::size_t>(dtype)]; }

std::vector<std::string> names_in(DTypeSet set) {
  std::vector<std::string> names;
  for (int i = 0; i < kStoredDTypeCount; ++i) {
    if (set & only(static_cast<DType>(i))) names.emplace_back(kRows[i].name);
  }
  return names;
}

}  // namespace

std::size_t size_of(DType dtype) { return row(dtype).size; }
std::string to_string(DType dtype) { return std::string(row(dtype).name); }
int onnx_code(DType dtype) { return row(dtype).onnx; }

std::string describe_dtypes(DTypeSet set) {
  if (set == kFloats) return "a floating-point type";
  if (set == kNumbers) return "a numeric type";
  return join(names_in(set), " or ");
}

DType parse_dtype(std::string_view name) {
  const std::string wanted = lower_case(name);
  for (int i = 0; i < kStoredDTypeCount; ++i) {
    if (kRows[i].name == wanted) return static_cast<DType>(i);
  }
  throw invalid("unknown dtype '{}'; expected one of {}", name,
                join(names_in(kAnyType | kSmallTypes), ", "));
}

DType dtype_from_onnx(std::int64_t code) {
  for (int i = 0; i < kStoredDTypeCount; ++i) {
    if (kRows[i].onnx == code) return static_cast<DType>(i);
  }
  std::string_view kind = "unknown";
  if (code == 8) kind = "string";
  if (code == 14 || code == 15) kind = "complex";
  if (code >= 23 && code <= 28) kind = "8 bits or fewer";
  throw unsupported("ONNX data type {} ({}) is not supported; expected one of {}", code, kind,
                    join(names_in(kAnyType | kSmallTypes), ", "));
}

}  // namespace opscope
