// What convolutions and matrix products share: their epilogue, and the call to a library.
#pragma once

#include "kernels/cuda/planning.h"

namespace opscope::cuda {

/// The epilogue of a fused product, which `with` completes with the pointers of one call.
struct EpiloguePlan {
  struct Inputs {
    int bias = fused::kBias;
    int residual = fused::kResidual;
  };

  /// Has the kernel write `result`. With `alike` it also reads the bias and the residual in that.
  EpiloguePlan(Kernel& kernel, const KernelRequest& request, DType result, Inputs inputs,
               bool alike = false);

  Epilogue with(const KernelArgs& args) const {
    return {bias.of(args), residual.of(args), activation, y.of(args)};
  }

  Port bias;
  Port residual;
  Unary activation;
  Port y;
};

/// A product of inputs 0 and 1 that a library computes.
struct LibraryProduct {
  std::function<std::optional<LibraryCall>(const Extras&)> prepare;
  int64_t channels = 1;  ///< The output's innermost size.
  DType factors = DType::kFloat32;
  DType result = DType::kFloat32;  ///< What the library writes.
  EpiloguePlan::Inputs inputs{};

  /// Input 1, if it is already on the device.
  std::shared_ptr<const void> weights{};

  /// Launches what must come first, and may point the library at what that makes.
  std::function<void(const KernelArgs&, Operands&)> before{};
};

/// Gives the library as much of the epilogue as it takes, and does the rest.
KernelOrReason finish_product(Kernel kernel, const KernelRequest& request,
                              const LibraryProduct& product);

/// Weights of [m, k], in the order in which cuBLASLt is fastest with that dtype.
struct WeightLayout {
  WeightLayout(int64_t m, int64_t k, DType dtype)
      : matrix{is_half(dtype), is_half(dtype) ? k : m},
        strides(is_half(dtype) ? Strides{k, 1} : Strides{1, m}) {}

  BlasProblem::Matrix matrix;
  Strides strides;
};

/// For `LibraryProduct::prepare`. It takes any number of matrices.
std::function<std::optional<LibraryCall>(const Extras&)> blas_call(Gpu& gpu,
                                                                   const BlasProblem& problem);

}  // namespace opscope::cuda
