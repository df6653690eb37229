#include "kernels/cuda/planning.h"

#include "kernels/weight_cache.h"

namespace opscope::cuda {
namespace {

bool fits_float16(const Strided& constant) {
  const Tensor values = constant.dense();
  return std::ranges::none_of(values.data<float>(),
                              [](float x) { return std::isfinite(x) && std::abs(x) > 65504; });
}

}  // namespace

std::optional<std::string> not_floats(const KernelRequest& request) {
  DTypeSet found = only(request.dtype(0));
  bool empty = element_count(request.output_shape()) == 0;
  for (const Operand& input : request.inputs) {
    if (input.present && is_float(input.dtype)) found |= only(input.dtype);
    empty |= element_count(input.shape) == 0;
  }
  if (found & ~kDeviceFloats) {
    return strf("needs {}, got {}", describe_dtypes(kDeviceFloats),
                describe_dtypes(found & ~kDeviceFloats));
  }
  if (empty) return "a tensor is empty";
  return std::nullopt;
}

DType narrowest(const KernelRequest& request) {
  const DType own = request.outputs[0].dtype;
  return own == DType::kFloat32 && !request.leaves_stage ? gpu_of(request).product_dtype() : own;
}

DType promoted(const KernelRequest& request) {
  const DType own = request.outputs[0].dtype;
  const DType narrow = narrowest(request);
  bool any = false;
  for (int i = 0; i < request.input_count() && narrow != own; ++i) {
    if (!request.has(i) || request.dtype(i) != DType::kFloat32) continue;
    const Constant& constant = request.inputs[i].constant;
    if (constant ? narrow == DType::kFloat16 && !fits_float16(*constant)
                 : request.lies_as(i) != narrow)
      return own;
    any |= !constant;
  }
  return any ? narrow : own;
}

Port input_port(Kernel& kernel, const KernelRequest& request, int input,
                std::optional<DType> dtype) {
  if (input == kNone || !request.has(input)) return {};
  const DType wanted = dtype.value_or(request.lies_as(input));
  kernel.input(input).dtype = wanted;
  return {input, wanted};
}

Port output_port(Kernel& kernel, const KernelRequest& request, DType dtype, int output) {
  while (std::ssize(kernel.writes) <= output)
    kernel.writes.push_back(request.outputs[kernel.writes.size()].dtype);
  kernel.writes[output] = dtype;
  return {output, dtype, true};
}

std::size_t add_scratch(Kernel& kernel, int64_t bytes) {
  const int64_t start = round_up(static_cast<int64_t>(kernel.scratch_bytes), kDeviceAlignment);
  kernel.scratch_bytes = start + bytes;
  return start;
}

std::shared_ptr<const void> table_on(Gpu& gpu, const Tensor& table) {
  const SharingByValue sharing;
  return weights_as(make_constant(table), row_major(table.shape()), &gpu);
}

void launch_chain(Gpu& gpu, Chain chain) {
  Walk<kMaxChainInputs>& walk = chain.walk;
  chain.packs = walk.sizes[0] % kLanes == 0;
  for (int k = 0; k < kMaxChainInputs; ++k)
    chain.packs &= walk.strides[0][k] == 0 || has_runs(walk, k, chain.inputs[k].data, kLanes);
  if (chain.packs) {
    chain.count /= kLanes;
    walk.sizes[0] /= kLanes;
    for (int64_t& stride : walk.strides[0]) stride *= kLanes;
  }
  gpu.launch(chain);
}

Strides read_as_is(Kernel& kernel, const KernelRequest& request, int input, const Shape& shape) {
  kernel.input(input).strides = request.strides(input);
  kernel.input(input).any_alignment = true;
  return broadcast_strides(request.shape(input), request.strides(input), shape);
}

}  // namespace opscope::cuda
