// Cast, and ops on 16-bit floats by way of float32.
#include "graph/ops/quantized.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/simd/integers.h"
#include "kernels/weight_cache.h"
#include "runtime/elements.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

void convert(DType from, const void* source, DType to, void* destination, int64_t count) {
  parallel_for(count, kElementsPerThread, [&](int64_t begin, int64_t end) {
    convert_run(from, static_cast<const char*>(source) + begin * size_of(from), to,
                static_cast<char*>(destination) + begin * size_of(to), end - begin);
  });
}

KernelOrReason prepare_cast(const KernelRequest& request) {
  Kernel kernel = following_input(request);
  kernel.input(0).in_place = false;
  kernel.run = [from = request.dtype(0), to = request.outputs[0].dtype,
                count = element_count(request.shape(0))](const KernelArgs& args) {
    convert(from, args.inputs[0], to, args.outputs[0], count);
  };
  return kernel;
}

Constant widened(const Constant& constant) {
  const Strides strides =
      strides_in_order(constant->shape, memory_order(constant->shape, constant->strides));
  const std::shared_ptr<const void> data = weights_as(constant, strides, nullptr, DType::kFloat32);
  return std::make_shared<const Strided>(Strided{DType::kFloat32, constant->shape, strides,
                                                 static_cast<const std::byte*>(data.get()), data});
}

/// A float32 kernel's operands, in place of 16-bit ones.
class Widened {
 public:
  static constexpr std::size_t kMostOperands = 16;

  Widened(const KernelRequest& narrow, const KernelRequest& wide, Kernel& kernel)
      : run_(std::move(kernel.run)),
        inputs_(narrow.input_count()),
        operands_(inputs_ + narrow.outputs.size()) {
    const auto reserve = [&](DType dtype, const Shape& shape) {
      const std::size_t offset = round_up(static_cast<int64_t>(kernel.scratch_bytes), 64);
      kernel.scratch_bytes = offset + byte_count({DType::kFloat32, shape});
      return Wide{dtype, element_count(shape), offset};
    };
    for (int i = 0; i < inputs_; ++i) {
      Kernel::Input& use = kernel.input(i);
      if (!narrow.has(i) || !is_half(narrow.dtype(i)) || use.packed) continue;
      use.in_place = false;
      if (const Constant& constant = wide.inputs[i].constant) {
        use.packed = true;
        operands_[i].constant =
            weights_as(constant, use.strides.value_or(row_major(constant->shape)), nullptr);
      } else {
        operands_[i] = reserve(narrow.dtype(i), narrow.shape(i));
      }
    }
    for (std::size_t i = 0; i < narrow.outputs.size(); ++i) {
      if (is_half(narrow.outputs[i].dtype))
        operands_[inputs_ + i] = reserve(narrow.outputs[i].dtype, narrow.outputs[i].shape);
    }
  }

  void operator()(const KernelArgs& args) const {
    std::array<void*, kMostOperands> pointers{};
    for (int i = 0; i < std::ssize(operands_); ++i) {
      const Wide& copy = operands_[i];
      void* given = i < inputs_ ? args.inputs[i] : args.outputs[i - inputs_];
      pointers[i] = copy.constant         ? const_cast<void*>(copy.constant.get())
                    : is_half(copy.dtype) ? args.scratch + copy.offset
                                          : given;
      if (i < inputs_ && is_half(copy.dtype))
        convert(copy.dtype, given, DType::kFloat32, pointers[i], copy.count);
    }
    run_({pointers.data(), pointers.data() + inputs_, args.scratch, args.replay, args.host});
    for (int i = inputs_; i < std::ssize(operands_); ++i) {
      const Wide& copy = operands_[i];
      if (is_half(copy.dtype))
        convert(DType::kFloat32, pointers[i], copy.dtype, args.outputs[i - inputs_], copy.count);
    }
  }

 private:
  struct Wide {
    DType dtype = DType::kFloat32;  // A 16-bit one if there is a copy in the scratch memory.
    int64_t count = 0;
    std::size_t offset = 0;
    std::shared_ptr<const void> constant{};
  };

  std::function<void(const KernelArgs&)> run_;
  int inputs_;
  std::vector<Wide> operands_;
};

}  // namespace

void convert_run(DType from, const void* x, DType to, void* y, int64_t count) {
  if (from == DType::kFloat16 && to == DType::kFloat32) {
    integer_kernels().from_float16(static_cast<const std::uint16_t*>(x), static_cast<float*>(y),
                                   count);
  } else if (from == DType::kFloat32 && to == DType::kFloat16) {
    integer_kernels().to_float16(static_cast<const float*>(x), static_cast<std::uint16_t*>(y),
                                 count);
  } else {
    convert_elements(from, x, to, y, count);
  }
}

std::optional<NamedKernel> prepare_widened(const KernelRequest& request) {
  const std::vector<KernelRegistry::Entry>& entries = cpu_kernels().find(request.op);
  const auto is_narrow = [](const Operand& input) { return input.present && is_half(input.dtype); };
  if (entries.empty() || request.inputs.size() + request.outputs.size() > Widened::kMostOperands ||
      std::none_of(request.inputs.begin(), request.inputs.end(), is_narrow)) {
    return std::nullopt;
  }
  // Rounding its quotient to 16 bits comes before rounding it to a level, and decides which.
  if (request.op.ends_with("QuantizeLinear") && division_dtype(request) != DType::kFloat32)
    return std::nullopt;
  KernelRequest wide = request;
  for (Operand& input : wide.inputs) {
    if (!is_narrow(input)) continue;
    input.dtype = DType::kFloat32;
    if (input.constant) input.constant = widened(input.constant);
    input.strides = input.constant
                        ? input.constant->strides
                        : strides_in_order(input.shape, memory_order(input.shape, input.strides));
  }
  for (TensorType& output : wide.outputs)
    output.dtype = is_half(output.dtype) ? DType::kFloat32 : output.dtype;
  for (const KernelRegistry::Entry& entry : entries) {
    KernelOrReason answer = entry.prepare(wide);
    Kernel* kernel = std::get_if<Kernel>(&answer);
    if (!kernel) continue;
    const Widened run(request, wide, *kernel);
    kernel->run = run;
    return NamedKernel{entry.name + "/in float32", std::move(*kernel)};
  }
  return std::nullopt;
}

void add_conversion_kernels(KernelRegistry& registry) {
  registry.add("Cast", "highway.cast", prepare_cast);
}

}  // namespace opscope
