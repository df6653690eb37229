#include "kernels/cuda/planning.h"

namespace opscope::cuda {
namespace {

/// What to ask of the library, from the most to the least. An activation must come last of all.
std::vector<Extras> offers(const EpiloguePlan& plan, DType result) {
  if (result != DType::kFloat32) return {Extras{}};
  const Unary& f = plan.epilogue.activation;
  const bool relu = f.kind == Unary::kClip && f.alpha == 0 && f.beta == INFINITY;
  std::vector<Extras> list;
  if (relu || f.kind == Unary::kGeluTanh) {
    list.push_back({plan.bias, plan.residual, relu ? Extras::kRelu : Extras::kGeluTanh});
  }
  if (plan.bias || plan.residual) list.push_back({plan.bias, plan.residual});
  list.emplace_back();
  return list;
}

}  // namespace

Strides read_as_is(Kernel& kernel, const KernelRequest& request, int input, const Shape& shape) {
  kernel.input(input).strides = request.strides(input);
  kernel.input(input).any_alignment = true;
  return broadcast_strides(request.shape(input), request.strides(input), shape);
}

KernelOrReason finish_product(Kernel kernel, const KernelRequest& request,
                              const LibraryProduct& product) {
  Gpu& gpu = gpu_of(request);
  const EpiloguePlan whole(request, product.channels);
  std::optional<LibraryCall> found;
  Extras taken;
  for (const Extras& offer : offers(whole, product.result)) {
    taken = offer;
    found = product.prepare(offer);
    if (found) break;
  }
  if (!found) return decline("the library has no kernel for it");
  EpiloguePlan rest = whole;
  rest.bias &= !taken.bias;
  rest.residual &= !taken.residual;
  if (taken.activation != Extras::kNone) rest.epilogue.activation = {};
  const bool finishes = rest.bias || rest.residual || product.result != DType::kFloat32 ||
                        rest.epilogue.activation.kind != Unary::kIdentity;

  // Scratch holds the workspace, then whichever of x, w and y pass through 16 bits.
  const DType narrow = gpu.product_dtype();
  const std::array<int64_t, 3> counts{
      narrow == DType::kFloat32 ? 0 : element_count(request.shape(0)),
      narrow == DType::kFloat32 || product.weights ? 0 : element_count(request.shape(1)),
      product.result == DType::kFloat32 ? 0 : element_count(request.output_shape())};
  std::array<int64_t, 3> offsets{};
  auto end = static_cast<int64_t>(found->workspace_bytes);
  for (std::size_t i = 0; i < counts.size(); ++i) {
    offsets[i] = round_up(end, kDeviceAlignment);
    end = offsets[i] + 2 * counts[i];
  }
  kernel.scratch_bytes = end;
  kernel.input(1).packed = kernel.input(fused::kScale).packed = product.weights != nullptr;
  kernel.run = [=, &gpu, call = *found, weights = product.weights, result = product.result,
                count = element_count(request.output_shape())](const KernelArgs& args) {
    const auto operand = [&](int input) -> const void* {
      if (counts[input] == 0) return args.inputs[input];
      gpu.launch(Narrow{counts[input], args.in(input), narrow, args.scratch + offsets[input]});
      return args.scratch + offsets[input];
    };
    const Epilogue all = whole.with(args);
    void* y = counts[2] == 0 ? args.outputs[0] : args.scratch + offsets[2];
    call.run({operand(0), weights ? weights.get() : operand(1), taken.bias ? all.bias : nullptr,
              taken.residual ? all.residual : nullptr, y, args.scratch});
    if (finishes) gpu.launch(Finish{count, result, y, rest.with(args), args.out()});
  };
  return kernel;
}

}  // namespace opscope::cuda
