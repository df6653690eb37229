// Element-wise ops to, from and between 8-bit tensors.
#include <cmath>
#include <mutex>

#include "graph/ops/quantized.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/integer_product.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

using Byte = std::uint8_t;

KernelOrReason prepare_conversion(const KernelRequest& request) {
  const bool quantizes = request.op.ends_with("QuantizeLinear");
  const DType bytes = quantizes ? request.outputs[0].dtype : request.dtype(0);
  const DType floats = quantizes ? request.dtype(0) : request.outputs[0].dtype;
  if (!(only(bytes) & kBytes) || floats != DType::kFloat32 || request.dtype(1) != floats ||
      request.attrs().integer("precision") > 1)
    return decline("needs float32 and 8 bits");
  const QuantizedAxis axis = quantized_axis(request);
  if (axis.block > 0) return decline("needs no blocks");
  const int64_t count = element_count(request.shape(0));
  Kernel kernel = following_input(request);
  kernel.input(0).in_place = false;
  if (axis.size > 1) kernel.input(0).strides = kernel.output_strides = row_major(request.shape(0));
  kernel.run = [=, run = axis.size > 1 ? axis.inner : count,
                coding = ByteCoding(request, bytes, 1, 2),
                &kernels = integer_kernels()](const KernelArgs& args) {
    parallel_for(count, kElementsPerThread, [&](int64_t begin, int64_t end) {
      for (int64_t length = 0; begin < end; begin += length) {
        length = std::min(run - begin % run, end - begin);
        const ByteCode code = coding(args, begin / run % axis.size);
        quantizes ? kernels.quantize(args.in(0) + begin, code, args.out<Byte>() + begin, length)
                  : kernels.dequantize(args.in<Byte>(0) + begin, code, args.out() + begin, length);
      }
    });
  };
  return kernel;
}

KernelOrReason prepare_dynamic(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  Kernel kernel = following_input(request);
  kernel.input(0).in_place = false;
  const std::vector<std::string>& names = request.node->outputs;
  const auto wants = [&](int output) {
    return output < request.output_count && !names[output].empty();
  };
  kernel.run = [count = element_count(request.shape(0)),
                wanted = std::array{wants(0), wants(1), wants(2)},
                &kernels = integer_kernels()](const KernelArgs& args) {
    std::array<float, 2> range{};
    std::mutex mutex;
    parallel_for(count, kElementsPerThread, [&](int64_t begin, int64_t end) {
      std::array<float, 2> own{};
      kernels.extend_range(args.in(0) + begin, end - begin, own.data());
      const std::lock_guard lock(mutex);
      kernels.extend_range(own.data(), 2, range.data());
    });
    ByteCode code{.scale = range[0] == range[1] ? 1 : (range[1] - range[0]) / 255};
    code.zero =
        static_cast<int>(std::nearbyint(std::fmin(std::fmax(-range[0] / code.scale, 0.F), 255.F)));
    parallel_for(wanted[0] ? count : 0, kElementsPerThread, [&](int64_t begin, int64_t end) {
      kernels.quantize(args.in(0) + begin, code, args.out<Byte>() + begin, end - begin);
    });
    if (wanted[1]) *args.out(1) = code.scale;
    if (wanted[2]) *args.out<Byte>(2) = code.zero_byte();
  };
  return kernel;
}

KernelOrReason prepare_add(const KernelRequest& request) {
  if (request.shape(0) != request.shape(3)) return decline("needs inputs of one shape");
  for (const int input : {1, 2, 4, 5, 6, 7}) {
    if (request.has(input) && element_count(request.shape(input)) != 1)
      return decline("needs one scale for each tensor");
  }
  Kernel kernel = following_input(request);
  const Kernel::Input first = kernel.input(0);
  kernel.input(3) = first;
  kernel.run = [count = element_count(request.shape(0)),
                a = ByteCoding(request, request.dtype(0), 1, 2),
                b = ByteCoding(request, request.dtype(3), 4, 5),
                y = ByteCoding(request, request.outputs[0].dtype, 6, 7),
                add = integer_kernels().add](const KernelArgs& args) {
    parallel_for(count, kElementsPerThread, [&](int64_t begin, int64_t end) {
      add(args.in<Byte>(0) + begin, a(args), args.in<Byte>(3) + begin, b(args),
          args.out<Byte>() + begin, y(args), end - begin);
    });
  };
  return kernel;
}

}  // namespace

void add_quantize_kernels(KernelRegistry& registry) {
  registry.add(
      "QuantizeLinear DequantizeLinear com.microsoft.QuantizeLinear com.microsoft.DequantizeLinear",
      "highway.quantize", prepare_conversion);
  registry.add("DynamicQuantizeLinear", "highway.quantize", prepare_dynamic);
  registry.add(strf("com.microsoft.QLinearAdd {}", fused::kIntegerAdd), "highway.int8_add",
               prepare_add);
}

}  // namespace opscope
