// The two kernel templates that run every body.
#include <algorithm>
#include <cub/block/block_reduce.cuh>

#include "kernels/cuda/nvidia/launch.h"

namespace opscope::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kMostBlocks = 1 << 20;

class Block {
 public:
  using Reduce = cub::BlockReduce<float, kThreads>;

  __device__ Block(Reduce::TempStorage& storage, float& result, float* shared)
      : storage_(storage), result_(result), shared_(shared) {}

  __device__ float* shared() const { return shared_; }

  template <class Index, class Work>
  __device__ void each(Index count, const Work& work) {
    for (Index i = threadIdx.x; i < count; i += kThreads) work(i);
    __syncthreads();
  }

  template <class Term>
  __device__ float sum(int64_t count, const Term& term) {
    return reduce(count, term, 0, [](float a, float b) { return a + b; });
  }

  template <class Term>
  __device__ float max(int64_t count, const Term& term) {
    return reduce(count, term, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
  }

 private:
  template <class Term, class Merge>
  __device__ float reduce(int64_t count, const Term& term, float value, Merge merge) {
    for (int64_t i = threadIdx.x; i < count; i += kThreads) value = merge(value, term(i));
    value = Reduce(storage_).Reduce(value, merge);  // Valid in thread 0 alone.
    if (threadIdx.x == 0) result_ = value;
    __syncthreads();
    value = result_;
    __syncthreads();
    return value;
  }

  Reduce::TempStorage& storage_;
  float& result_;
  float* shared_;
};

// __grid_constant__ lets a body index its own arrays without each thread making a copy of them.
template <class T>
__global__ void __launch_bounds__(kThreads) run_flat(const __grid_constant__ T body) {
  const int64_t step = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < body.count; i += step) body(i);
}

template <class T>
__global__ void __launch_bounds__(kThreads) run_blocks(const __grid_constant__ T body) {
  extern __shared__ float shared[];
  __shared__ Block::Reduce::TempStorage storage;
  __shared__ float result;
  Block block(storage, result, shared);
  for (int64_t i = blockIdx.x; i < body.blocks; i += gridDim.x) body(block, i);
}

struct Launcher {
  cudaStream_t stream;

  template <class T>
  cudaError_t operator()(T body) const {
    void* arguments[] = {&body};
    const auto grid = [](int64_t blocks) {
      return dim3(static_cast<unsigned>(std::min(blocks, kMostBlocks)));
    };
    if constexpr (BlockBody<T>) {
      return cudaLaunchKernel(run_blocks<T>, grid(body.blocks), dim3(kThreads), arguments,
                              body.shared_floats() * sizeof(float), stream);
    } else {
      return cudaLaunchKernel(run_flat<T>, grid((body.count + kThreads - 1) / kThreads),
                              dim3(kThreads), arguments, 0, stream);
    }
  }
};

}  // namespace

cudaError_t launch_body(const Body& body, cudaStream_t stream) {
  return std::visit(Launcher{stream}, body);
}

}  // namespace opscope::cuda
