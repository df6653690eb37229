// Element-wise ops to and from 8-bit tensors.
#include <cmath>
#include <mutex>

#include "graph/ops/quantized.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/integers/product.h"
#include "runtime/elements.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

using Byte = std::uint8_t;

/// Divides in `dtype`, which has 16 bits. A float32 quotient has so many more that rounding it
/// again gives the same.
void quantize_halves(DType dtype, const std::uint16_t* x, ByteCode code, Byte* y, int64_t count) {
  constexpr int64_t kBlock = 512;
  std::array<float, kBlock> wide{};
  std::array<std::uint16_t, kBlock> narrow{};
  const float scale = std::exchange(code.scale, 1);
  for (int64_t at = 0; at < count; at += kBlock) {
    const int64_t length = std::min(kBlock, count - at);
    convert_run(dtype, x + at, DType::kFloat32, wide.data(), length);
    row_kernels().binary(Binary::kDiv, wide.data(), 1, &scale, 0, wide.data(), length);
    convert_run(DType::kFloat32, wide.data(), dtype, narrow.data(), length);
    convert_run(dtype, narrow.data(), DType::kFloat32, wide.data(), length);
    integer_kernels().quantize(wide.data(), code, y + at, length);
  }
}

KernelOrReason prepare_conversion(const KernelRequest& request) {
  const bool quantizes = request.op.ends_with("QuantizeLinear");
  const DType bytes = quantizes ? request.outputs[0].dtype : request.dtype(0);
  const DType floats = quantizes ? request.dtype(0) : request.outputs[0].dtype;
  if (!(only(bytes) & kBytes) || !(floats == DType::kFloat32 || (quantizes && is_half(floats))))
    return decline("needs float32 and 8 bits");
  if (request.dtype(1) != floats || (quantizes && division_dtype(request) != floats))
    return decline("needs the values, the scale and the precision to have one dtype");
  const QuantizedAxis axis = quantized_axis(request);
  if (axis.block > 0) return decline("needs no blocks");
  const int64_t count = element_count(request.shape(0));
  Kernel kernel = following_input(request);
  kernel.input(0).in_place = false;
  if (axis.size > 1) kernel.input(0).strides = kernel.output_strides = row_major(request.shape(0));
  kernel.run = [=, run = axis.size > 1 ? axis.inner : count,
                coding = ByteCoding(request, bytes, is_half(floats) ? kNone : 1, 2),
                &kernels = integer_kernels()](const KernelArgs& args) {
    parallel_for(count, kElementsPerThread, [&](int64_t begin, int64_t end) {
      for (int64_t length = 0; begin < end; begin += length) {
        length = std::min(run - begin % run, end - begin);
        const int64_t which = begin / run % axis.size;
        ByteCode code = coding(args, which);
        if (is_half(floats)) {
          code.scale = static_cast<float>(load_element<double>(floats, args.inputs[1], which));
          quantize_halves(floats, args.in<std::uint16_t>(0) + begin, code, args.out<Byte>() + begin,
                          length);
        } else if (quantizes) {
          kernels.quantize(args.in(0) + begin, code, args.out<Byte>() + begin, length);
        } else {
          kernels.dequantize(args.in<Byte>(0) + begin, code, args.out() + begin, length);
        }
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
    const ByteCode code = code_spanning(range[0], range[1]);
    parallel_for(wanted[0] ? count : 0, kElementsPerThread, [&](int64_t begin, int64_t end) {
      kernels.quantize(args.in(0) + begin, code, args.out<Byte>() + begin, end - begin);
    });
    if (wanted[1]) *args.out(1) = code.scale;
    if (wanted[2]) *args.out<Byte>(2) = code.zero_byte();
  };
  return kernel;
}

}  // namespace

void add_quantize_kernels(KernelRegistry& registry) {
  registry.add(
      "QuantizeLinear DequantizeLinear com.microsoft.QuantizeLinear com.microsoft.DequantizeLinear",
      "highway.quantize", prepare_conversion);
  registry.add("DynamicQuantizeLinear", "highway.quantize", prepare_dynamic);
}

}  // namespace opscope
