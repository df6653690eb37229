// The positions of the fields that opscope uses, as LiteRT's schema.fbs has them.
#pragma once

#include <array>
#include <optional>

#include "opscope/tensor.h"

namespace opscope::tflite {

inline constexpr const char* kIdentifier = "TFL3";
inline constexpr int kSchemaVersion = 3;

struct ModelField {
  enum { kVersion, kCodes, kSubgraphs, kDescription, kBuffers };
};
struct CodeField {
  enum { kShortCode, kCustomName, kVersion, kCode };
};
struct SubgraphField {
  enum { kTensors, kInputs, kOutputs, kOperators, kName };
};
struct TensorField {
  enum {
    kShape,
    kType,
    kBuffer,
    kName,
    kQuantization,
    kIsVariable,
    kSparsity,
    kSignature,
    kExternal = 10
  };
};
struct QuantizationField {
  enum { kScales = 2, kZeroPoints, kDetailsType, kAxis = 6 };
};
struct OperatorField {
  enum { kCode, kInputs, kOutputs, kOptionsType, kOptions, kIntermediates = 8, kLaterOptions = 12 };
};
struct SparsityField {
  enum { kOrder, kBlockedAxes, kLevels };
};
struct LevelField {
  enum { kIsListed, kSize, kStartsType, kIndicesType = 4 };
};
struct BufferField {
  enum { kData, kOffset, kSize };
};

struct TensorKind {
  const char* name;
  std::optional<DType> dtype{};
};

inline constexpr int kComplexKind = 8;

/// By their numbers.
inline constexpr auto kTensorKinds = std::to_array<TensorKind>({
    {"float32", DType::kFloat32},
    {"float16", DType::kFloat16},
    {"int32", DType::kInt32},
    {"uint8", DType::kUInt8},
    {"int64", DType::kInt64},
    {"string"},
    {"bool", DType::kBool},
    {"int16", DType::kInt16},
    {"complex64"},
    {"int8", DType::kInt8},
    {"float64", DType::kFloat64},
    {"complex128"},
    {"uint64", DType::kUInt64},
    {"resource"},
    {"variant"},
    {"uint32", DType::kUInt32},
    {"uint16", DType::kUInt16},
    {"int4", DType::kInt4},
    {"bfloat16", DType::kBFloat16},
    {"int2"},
});

}  // namespace opscope::tflite
