// What the GPU's kernels share as they are prepared.
#pragma once

#include <array>

#include "kernels/cuda/gpu.h"
#include "runtime/strided_loop.h"

namespace opscope::cuda {

void add_elementwise_kernels(KernelRegistry& registry);
void add_data_kernels(KernelRegistry& registry);
void add_row_kernels(KernelRegistry& registry);
void add_matmul_kernels(KernelRegistry& registry);
void add_window_kernels(KernelRegistry& registry);

inline Gpu& gpu_of(const KernelRequest& request) { return static_cast<Gpu&>(*request.device); }

inline constexpr const char* kTooManyAxes = "has more than 8 axes that do not merge";

/// False if it has too many axes. Strides that are left empty are zeros.
template <int N>
bool fill_walk(Walk<N>& walk, const Shape& shape, std::array<Strides, std::size_t{N}> strides,
               const std::vector<int>& order = {}) {
  for (Strides& each : strides) each.resize(shape.size());
  const StridedLoop<N> loop(shape, strides, order);
  auto axes = loop.outer();
  axes.push_back(loop.row());
  if (std::ssize(axes) > kMaxRank) return false;
  for (walk.rank = 0; !axes.empty(); axes.pop_back(), ++walk.rank) {
    walk.sizes[walk.rank] = axes.back().size;
    std::copy(axes.back().strides.begin(), axes.back().strides.end(), walk.strides[walk.rank]);
  }
  return true;
}

/// Has the kernel read an input as it lies, and returns its strides as broadcast to `shape`.
Strides read_as_is(Kernel& kernel, const KernelRequest& request, int input, const Shape& shape);

/// Makes the kernel launch `body`, once `bind(body, args)` has given a copy of it its pointers.
template <class T, class Bind>
Kernel launching(Kernel kernel, const KernelRequest& request, const T& body, const Bind& bind) {
  kernel.run = [&gpu = gpu_of(request), body, bind](const KernelArgs& args) {
    T bound = body;
    bind(bound, args);
    gpu.launch(bound);
  };
  return kernel;
}

/// The epilogue of a fused product, which `with` completes with the inputs of one call.
struct EpiloguePlan {
  EpiloguePlan(const KernelRequest& request, int64_t channels)
      : epilogue{.channels = channels, .activation = request.activation},
        bias(request.has(fused::kBias)),
        residual(request.has(fused::kResidual)) {}

  Epilogue with(const KernelArgs& args) const {
    return {bias ? args.in(fused::kBias) : nullptr, residual ? args.in(fused::kResidual) : nullptr,
            epilogue.channels, epilogue.activation};
  }

  Epilogue epilogue;
  bool bias;
  bool residual;
};

/// A product of inputs 0 and 1 that a library computes.
struct LibraryProduct {
  std::function<std::optional<LibraryCall>(const Extras&)> prepare;
  int64_t channels = 1;            ///< The output's innermost size.
  DType result = DType::kFloat32;  ///< What the library writes.
  std::shared_ptr<const void>
      weights{};  ///< Input 1, if it is already on the device, in precision.
};

/// Completes a kernel whose inputs 0 and 1 are compact: narrows them if need be, gives the library
/// as much of the epilogue as it takes, and does the rest.
KernelOrReason finish_product(Kernel kernel, const KernelRequest& request,
                              const LibraryProduct& product);

}  // namespace opscope::cuda
