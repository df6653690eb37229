// The ops that build and apply attention masks, on any layout.
#include <cmath>

#include <cstring>
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/elementwise.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

using Bool = std::uint8_t;

template <class Out, class... In, class Function, std::size_t... kIndex>
Kernel map_kernel(const KernelRequest& request, Function function, std::index_sequence<kIndex...>) {
  constexpr int kInputs = sizeof...(In);
  const Shape& shape = request.output_shape();
  const std::vector<int> order = elementwise_order(request);
  const Strides output = strides_in_order(shape, order);
  Kernel kernel;
  kernel.output_strides = output;
  for (int i = 0; i < kInputs; ++i)
    kernel.input(i) = {.strides = request.strides(i), .in_place = true};
  const StridedLoop<kInputs + 1> loop(
      shape, {broadcast_strides(request.shape(kIndex), request.strides(kIndex), shape)..., output},
      order);
  kernel.run = [function, loop](const KernelArgs& args) {
    parallel_for(loop.count(), kElementsPerThread, [&](int64_t begin, int64_t end) {
      loop.for_rows(begin, end, [&](const auto& at, int64_t length) {
        const auto steps = loop.row().strides;
        const std::tuple rows{(args.in<In>(kIndex) + at[kIndex])...};
        Out* y = args.out<Out>() + at[kInputs];
        for (int64_t i = 0; i < length; ++i)
          y[i] = function(std::get<kIndex>(rows)[i * steps[kIndex]]...);
      });
    });
  };
  return kernel;
}

template <class Out, class... In, class Function>
Kernel map_kernel(const KernelRequest& request, Function function) {
  return map_kernel<Out, In...>(request, function, std::index_sequence_for<In...>());
}

KernelOrReason prepare_where(const KernelRequest& request) {
  if (request.dtype(1) != DType::kFloat32)
    return decline("needs float32, got {}", request.dtype(1));
  return map_kernel<float, Bool, float, float>(
      request, [](Bool condition, float x, float y) { return condition ? x : y; });
}

KernelOrReason prepare_is_nan(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  return map_kernel<Bool, float>(request, [](float x) { return std::isnan(x); });
}

KernelOrReason prepare_logic(const KernelRequest& request) {
  return map_kernel<Bool, Bool, Bool>(request,
                                      [needed = request.op == "And" ? 2 : 1](Bool a, Bool b) {
                                        return (a != 0) + (b != 0) >= needed;
                                      });
}

template <class Compare>
KernelOrReason prepare_comparison(const KernelRequest& request) {
  if (request.dtype(0) == DType::kInt64)
    return map_kernel<Bool, int64_t, int64_t>(request, Compare());
  if (request.dtype(0) == DType::kFloat32)
    return map_kernel<Bool, float, float>(request, Compare());
  return decline("needs float32 or int64, got {}", request.dtype(0));
}

KernelOrReason prepare_fill(const KernelRequest& request) {
  const Tensor value = request.attrs().has("value") ? request.attrs().tensor("value").clone()
                                                    : Tensor::from({}, {0.F});
  Kernel kernel;
  kernel.run = [value, bytes = byte_count(request.outputs[0])](const KernelArgs& args) {
    auto* y = args.out<std::byte>();
    std::memcpy(y, value.raw_data(), value.byte_size());
    constexpr std::size_t kMostAtOnce = 16384;  // So that the source stays in the cache.
    for (std::size_t done = value.byte_size(); done < bytes;) {
      const std::size_t more = std::min({done, bytes - done, kMostAtOnce});
      std::memcpy(y + done, y, more);
      done += more;
    }
  };
  return kernel;
}

}  // namespace

void add_mask_kernels(KernelRegistry& registry) {
  registry.add("Where", "strided.where", prepare_where);
  registry.add("IsNaN", "strided.test", prepare_is_nan);
  registry.add("And Or", "strided.logic", prepare_logic);
  registry.add("Equal", "strided.compare", prepare_comparison<std::equal_to<>>);
  registry.add("Greater", "strided.compare", prepare_comparison<std::greater<>>);
  registry.add("GreaterOrEqual", "strided.compare", prepare_comparison<std::greater_equal<>>);
  registry.add("Less", "strided.compare", prepare_comparison<std::less<>>);
  registry.add("LessOrEqual", "strided.compare", prepare_comparison<std::less_equal<>>);
  registry.add("ConstantOfShape", "fill", prepare_fill);
}

}  // namespace opscope
