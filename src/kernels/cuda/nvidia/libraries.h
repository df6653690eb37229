// cuBLASLt, cuDNN and CUPTI, each bound to one executor's stream. The caller makes the device
// current.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "kernels/cuda/gpu.h"

struct cublasLtContext;
struct cudnnContext;

namespace opscope::cuda {

/// Throws a device error that says what could not be done.
void check(cudaError_t status, std::string_view action);

/// The most workspace that a library is offered: what cuBLASLt asks for on Hopper.
inline constexpr std::size_t kWorkspaceLimit = std::size_t{32} << 20;

class Blas {
 public:
  explicit Blas(cudaStream_t stream);
  std::optional<LibraryCall> prepare(const BlasProblem& problem, Precision precision) const;

 private:
  std::shared_ptr<cublasLtContext> handle_;
  cudaStream_t stream_;
};

class Dnn {
 public:
  Dnn(Gpu& gpu, cudaStream_t stream);
  std::optional<LibraryCall> prepare(const ConvProblem& problem) const;
  std::optional<LibraryCall> prepare(const AttentionProblem& problem);

 private:
  Gpu& gpu_;
  cudaStream_t stream_;
  std::shared_ptr<cudnnContext> handle_;
  std::map<AttentionProblem, std::optional<LibraryCall>> attentions_;  // Each takes a compilation.
};

/// The kernels that run on `stream` during `work`, which must wait for them.
std::vector<DeviceKernel> trace_kernels(cudaStream_t stream, const std::function<void()>& work);

/// Of the cuDNN that is loaded, such as "9.19".
std::string dnn_version();

}  // namespace opscope::cuda
