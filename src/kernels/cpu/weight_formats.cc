#include "kernels/cpu/weight_formats.h"

#include <array>

#include "kernels/cpu/simd/integers.h"

namespace opscope {
namespace {

template <auto kKernel>
void encode_with(const float* x, void* y, int64_t count) {
  (integer_kernels().*kKernel)(x, static_cast<std::uint16_t*>(y), count);
}

template <auto kKernel>
void decode_with(const void* x, float* y, int64_t count) {
  (integer_kernels().*kKernel)(static_cast<const std::uint16_t*>(x), y, count);
}

constexpr std::array<WeightFormat, 3> kWeightFormats{{
    {"float32", DType::kFloat32, nullptr, nullptr},
    {"float16", DType::kFloat16, encode_with<&IntegerKernels::to_float16>,
     decode_with<&IntegerKernels::from_float16>},
    {"bfloat16", DType::kBFloat16, encode_with<&IntegerKernels::to_bfloat16>,
     decode_with<&IntegerKernels::from_bfloat16>},
}};

}  // namespace

const WeightFormat& weight_format(DType dtype) {
  for (const WeightFormat& format : kWeightFormats) {
    if (format.dtype == dtype) return format;
  }
  return kWeightFormats[0];
}

}  // namespace opscope
