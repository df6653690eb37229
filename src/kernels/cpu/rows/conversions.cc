// Cast, and the conversions that the planner adds.
#include <limits>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/weight_formats.h"
#include "runtime/elements.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

/// Masks, pixels and indices, in a loop that the compiler vectorises.
template <class From>
void to_floats(const void* x, void* y, int64_t count, bool is_bool = false) {
  const auto* from = static_cast<const From*>(x);
  auto* to = static_cast<float*>(y);
  const From most = is_bool ? 1 : std::numeric_limits<From>::max();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(from[i] < most ? from[i] : most);
}

KernelOrReason prepare_cast(const KernelRequest& request) {
  if (is_float8(request.outputs[0].dtype) && !request.attrs().flag("saturate"))
    return decline("needs saturate=1");
  Kernel kernel = following_input(request);
  kernel.input(0).in_place = false;
  kernel.run =
      conversion(request.dtype(0), request.outputs[0].dtype, element_count(request.shape(0)));
  return kernel;
}

}  // namespace

void convert_run(DType from, const void* x, DType to, void* y, int64_t count) {
  if (is_half(from) && to == DType::kFloat32)
    return plain_format(from).decode(x, static_cast<float*>(y), count);
  if (from == DType::kFloat32 && is_half(to))
    return plain_format(to).encode(static_cast<const float*>(x), y, count);
  if (to == DType::kFloat32 && (from == DType::kBool || from == DType::kUInt8))
    return to_floats<std::uint8_t>(x, y, count, from == DType::kBool);
  if (to == DType::kFloat32 && from == DType::kInt32) return to_floats<std::int32_t>(x, y, count);
  convert_elements(from, x, to, y, count);
}

std::function<void(const KernelArgs&)> conversion(DType from, DType to, int64_t count) {
  return [=](const KernelArgs& args) {
    parallel_for(count, kElementsPerThread, [&](int64_t begin, int64_t end) {
      convert_run(from, args.in<char>(0) + begin * size_of(from), to,
                  args.out<char>() + begin * size_of(to), end - begin);
    });
  };
}

void round_floats(const float* x, float* y, int64_t count, DType to) {
  const WeightFormat& format = plain_format(to);
  parallel_for(count, kElementsPerThread, [&](int64_t begin, int64_t end) {
    std::array<std::uint16_t, 1024> narrow;
    for (int64_t length = 0; begin < end; begin += length) {
      length = std::min<int64_t>(narrow.size(), end - begin);
      format.encode(x + begin, narrow.data(), length);
      format.decode(narrow.data(), y + begin, length);
    }
  });
}

void add_conversion_kernels(KernelRegistry& registry) {
  registry.add("Cast", "highway.cast", prepare_cast);
}

}  // namespace opscope
