// Element-wise ops that go an element at a time, on any layout: masks, and rarer functions.
#include <cmath>
#include <cstring>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/elementwise.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

using Bool = std::uint8_t;

template <class T>
const T* dense_run(const T* x, int64_t step, int64_t count, T* copy) {
  if (step == 1) return x;
  if (step != 0) {
    for (int64_t i = 0; i < count; ++i) copy[i] = x[i * step];
    return copy;
  }
  const T value = *x;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) copy[i] = value;
  return copy;
}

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
        // In blocks whose operands are all dense, which the compiler can vectorise.
        constexpr int64_t kBlock = 256;
        std::tuple<std::array<In, kBlock>...> copies;
        const auto steps = loop.row().strides;
        for (int64_t done = 0; done < length; done += kBlock) {
          const int64_t count = std::min(kBlock, length - done);
          const auto apply = [function, count,
                              y = args.out<Out>() + at[kInputs] + done](const In*... rows) {
#pragma omp simd
            for (int64_t i = 0; i < count; ++i) y[i] = function(rows[i]...);
          };
          apply(dense_run(args.in<In>(kIndex) + at[kIndex] + done * steps[kIndex], steps[kIndex],
                          count, std::get<kIndex>(copies).data())...);
        }
      });
    });
  };
  return kernel;
}

template <class Out, class... In, class Function>
Kernel map_kernel(const KernelRequest& request, Function function) {
  return map_kernel<Out, In...>(request, function, std::index_sequence_for<In...>());
}

template <class Bits>
Kernel where_kernel(const KernelRequest& request) {
  return map_kernel<Bits, Bool, Bits, Bits>(
      request, [](Bool condition, Bits x, Bits y) { return condition ? x : y; });
}

KernelOrReason prepare_where(const KernelRequest& request) {
  switch (size_of(request.dtype(1))) {
    case 1: return where_kernel<std::uint8_t>(request);
    case 4: return where_kernel<std::uint32_t>(request);
    case 8: return where_kernel<std::uint64_t>(request);
    default: return decline("needs elements of 1, 4 or 8 bytes, got {}", request.dtype(1));
  }
}

KernelOrReason prepare_is_nan(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  return map_kernel<Bool, float>(request, [](float x) { return std::isnan(x); });
}

KernelOrReason prepare_logic(const KernelRequest& request) {
  // By how many of the two are true.
  const int results = request.op == "And" ? 0b100 : request.op == "Or" ? 0b110 : 0b010;
  return map_kernel<Bool, Bool, Bool>(
      request, [results](Bool a, Bool b) { return results >> ((a != 0) + (b != 0)) & 1; });
}

KernelOrReason prepare_is_inf(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  return map_kernel<Bool, float>(request,
                                 [negative = request.attrs().flag("detect_negative"),
                                  positive = request.attrs().flag("detect_positive")](float x) {
                                   return std::isinf(x) && (x < 0 ? negative : positive);
                                 });
}

const std::map<std::string, float (*)(float)>& library_functions() {
  static const std::map<std::string, float (*)(float)> functions{
      {"Acos", acosf},   {"Acosh", acoshf}, {"Asin", asinf},   {"Asinh", asinhf}, {"Atan", atanf},
      {"Atanh", atanhf}, {"Cosh", coshf},   {"Log1p", log1pf}, {"Sinh", sinhf},   {"Tan", tanf}};
  return functions;
}

KernelOrReason prepare_library_function(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  if (request.op == "Shrink") {
    return map_kernel<float, float>(request, [bias = request.attrs().real("bias"),
                                              edge = request.attrs().real("lambd")](float x) {
      return x < -edge ? x + bias : x > edge ? x - bias : 0;
    });
  }
  if (request.input_count() == 1)
    return map_kernel<float, float>(request, library_functions().at(request.op));
  if (request.dtype(1) != DType::kFloat32) return decline("needs a float32 exponent");
  if (request.op == "Mod" && !request.attrs().flag("fmod")) return kNotItsKind;
  return map_kernel<float, float, float>(request, request.op == "Pow" ? powf : fmodf);
}

template <class Compare>
KernelOrReason prepare_comparison(const KernelRequest& request) {
  const auto on = [&]<class T>(T) { return map_kernel<Bool, T, T>(request, Compare()); };
  switch (request.dtype(0)) {
    case DType::kFloat32: return on(float{});
    case DType::kInt64: return on(int64_t{});
    case DType::kInt32: return on(std::int32_t{});
    case DType::kUInt8: return on(std::uint8_t{});
    default: return decline("needs float32, int64, int32 or uint8, got {}", request.dtype(0));
  }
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
  registry.add("IsInf", "strided.test", prepare_is_inf);
  registry.add("Pow Mod Shrink " + join(keys_of(library_functions()), " "), "strided.math",
               prepare_library_function);
  registry.add("Not", "strided.logic", [](const KernelRequest& request) -> KernelOrReason {
    return map_kernel<Bool, Bool>(request, std::logical_not<>());
  });
  registry.add("And Or Xor", "strided.logic", prepare_logic);
  registry.add("Equal", "strided.compare", prepare_comparison<std::equal_to<>>);
  registry.add("Greater", "strided.compare", prepare_comparison<std::greater<>>);
  registry.add("GreaterOrEqual", "strided.compare", prepare_comparison<std::greater_equal<>>);
  registry.add("Less", "strided.compare", prepare_comparison<std::less<>>);
  registry.add("LessOrEqual", "strided.compare", prepare_comparison<std::less_equal<>>);
  registry.add("ConstantOfShape", "fill", prepare_fill);
}

}  // namespace opscope
