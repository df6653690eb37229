#include "planner/precision.h"

#include <cstring>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/simd/simd.h"
#include "kernels/weight_cache.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

int factor_count(const std::string& op) {
  if (op == fused::kAttention) return 3;
  const bool is_product = op == "Conv" || op == fused::kConv || op == "ConvTranspose" ||
                          op == "MatMul" || op == "Gemm" || op == fused::kMatMul;
  return is_product ? 2 : 0;
}

Constant as_bfloat16(const Constant& constant) {
  if (constant->dtype == DType::kBFloat16) return constant;
  return cached_weights("rounded to bfloat16", {constant}, [&] {
    const bool is_plain =
        constant->dtype == DType::kFloat32 && is_compact(constant->shape, constant->strides);
    const Strided floats =
        is_plain ? *constant : Strided::of(constant->dense().cast(DType::kFloat32));
    const int64_t count = element_count(floats.shape);
    const Memory memory = allocate(2 * count);
    parallel_for(count, kElementsPerThread, [&](int64_t begin, int64_t end) {
      std::array<float, 1024> aligned;
      for (int64_t length = 0; begin < end; begin += length) {
        length = std::min<int64_t>(aligned.size(), end - begin);
        std::memcpy(aligned.data(), floats.data + 4 * begin, 4 * length);
        convert_run(DType::kFloat32, aligned.data(), DType::kBFloat16, memory.get() + 2 * begin,
                    length);
      }
    });
    return Strided{DType::kBFloat16, floats.shape, floats.strides, memory.get(), memory};
  });
}

/// A factor's elements, from its first to its last, and where their rounded copy goes.
struct RoundedFactor {
  int input;
  int64_t span;
  std::size_t scratch_at;
};

}  // namespace

void ask_to_round_factors(KernelRequest& request) {
  const int count = factor_count(request.op);
  if (count == 0 || !(request.dtype(0) == DType::kFloat32 || is_half(request.dtype(0)))) return;
  request.factors = DType::kBFloat16;
  for (Operand& factor : std::span(request.inputs).first(count)) {
    // Rounding takes a factor as one run of memory, which a reversed view would start inside of.
    if (std::any_of(factor.strides.begin(), factor.strides.end(),
                    [](int64_t step) { return step < 0; }))
      factor.strides = row_major(factor.shape);
  }
  if (Constant& weights = request.inputs[1].constant) weights = as_bfloat16(weights);
}

std::string round_factors(Kernel& kernel, const KernelRequest& request) {
  std::vector<RoundedFactor> factors;
  const bool native = kernel.multiplies == DType::kBFloat16;
  for (int i = 0; i < factor_count(request.op) && !native; ++i) {
    const Kernel::Input& use = kernel.input(i);
    const Shape& shape = request.shape(i);
    if (use.packed || use.dtype.value_or(request.dtype(i)) != DType::kFloat32 ||
        element_count(shape) == 0)
      continue;
    const Strides strides = use.strides.value_or(row_major(shape));
    int64_t span = 1;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      span += (shape[axis] - 1) * strides[axis];
    const std::size_t at = round_up(kernel.scratch_bytes, kHostAlignment);
    factors.push_back({i, span, at});
    kernel.scratch_bytes = at + span * sizeof(float);
  }
  // Other plans find the packed weights through the rounded ones, so those must live as long.
  kernel.run = [run = std::move(kernel.run), factors, count = request.input_count(),
                weights = request.inputs[1].constant](KernelArgs args) {
    std::array<void*, fused::kConvInputs> inputs{};
    std::copy_n(args.inputs, count, inputs.begin());
    for (const RoundedFactor& factor : factors) {
      auto* copy = reinterpret_cast<float*>(args.scratch + factor.scratch_at);
      round_floats(args.in(factor.input), copy, factor.span, DType::kBFloat16);
      inputs[factor.input] = copy;
    }
    args.inputs = inputs.data();
    run(args);
  };
  if (native) return "";
  return strf("bf16: {}, so the rounded factors are multiplied in float32",
              gemm_kernels().multiply_pairs ? "this kernel has no form for it"
                                            : "the CPU has no instructions for it");
}

}  // namespace opscope
