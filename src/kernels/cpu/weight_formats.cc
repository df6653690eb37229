#include "kernels/cpu/weight_formats.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/simd/simd.h"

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

void pair_panel(const float* x, void* y, int64_t count) { gemm_kernels().pair_rows(x, y, count); }

/// The first that suits is taken.
constexpr auto kWeightFormats = std::to_array<WeightFormat>({
    {"bfloat16 pairs", DType::kBFloat16, DType::kBFloat16, 2, pair_panel, nullptr},
    {"bfloat16", DType::kBFloat16, DType::kFloat32, 1, encode_with<&IntegerKernels::to_bfloat16>,
     decode_with<&IntegerKernels::from_bfloat16>},
    {"float16", DType::kFloat16, DType::kFloat32, 1, encode_with<&IntegerKernels::to_float16>,
     decode_with<&IntegerKernels::from_float16>},
    {"float32", DType::kFloat32, DType::kFloat32, 1, nullptr, nullptr},
});

}  // namespace

const WeightFormat& weight_format(DType dtype, DType factors, int64_t depth) {
  for (const WeightFormat& format : kWeightFormats) {
    const bool multiplies = format.activations == DType::kFloat32 ||
                            (format.activations == factors && gemm_kernels().multiply_pairs);
    if (format.dtype == dtype && multiplies && depth % format.block == 0) return format;
  }
  return kWeightFormats.back();
}

const WeightFormat& plain_format(DType dtype) {
  const auto found =
      std::find_if(kWeightFormats.rbegin(), kWeightFormats.rend(),
                   [&](const WeightFormat& format) { return format.dtype == dtype; });
  return found == kWeightFormats.rend() ? kWeightFormats.back() : *found;
}

}  // namespace opscope
