// The kernel templates that run every body.
#include <algorithm>

#include "kernels/cuda/nvidia/launch.h"

namespace opscope::cuda {
namespace {

constexpr int kWarp = 32;
constexpr int kThreads = 256;
constexpr int64_t kMostBlocks = 1 << 20;

/// From Hopper on, a kernel may be started while the one before it still runs. It then waits here
/// for that one to end, and lets the next be started.
__device__ void take_turn() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/// A warp, or a whole block of kThreads.
template <int kSize>
class Team {
 public:
  __device__ Team(float* partials, float* shared) : partials_(partials), shared_(shared) {}

  __device__ float* shared() const { return shared_; }

  template <class Index, class Work>
  __device__ void each(Index count, const Work& work) {
    for (Index i = threadIdx.x % kSize; i < count; i += kSize) work(i);
    kSize == kWarp ? __syncwarp() : __syncthreads();
  }

  template <class Index, class Term>
  __device__ float sum(Index count, const Term& term) {
    return reduce(count, term, 0, [](float a, float b) { return a + b; });
  }

  template <class Index, class Term>
  __device__ float max(Index count, const Term& term) {
    return reduce(count, term, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
  }

 private:
  template <class Index, class Term, class Merge>
  __device__ float reduce(Index count, const Term& term, float value, Merge merge) {
#pragma unroll 4
    for (Index i = threadIdx.x % kSize; i < count; i += kSize) value = merge(value, term(i));
    for (int apart = kWarp / 2; apart > 0; apart /= 2)
      value = merge(value, __shfl_xor_sync(~0U, value, apart));
    if constexpr (kSize > kWarp) {
      if (threadIdx.x % kWarp == 0) partials_[threadIdx.x / kWarp] = value;
      __syncthreads();
      value = partials_[0];
      for (int warp = 1; warp < kSize / kWarp; ++warp) value = merge(value, partials_[warp]);
      __syncthreads();
    }
    return value;
  }

  float* partials_;
  float* shared_;
};

// __grid_constant__ lets a body index its own arrays without each thread making a copy of them.
template <class T>
__global__ void __launch_bounds__(kThreads, 3) run_flat(const __grid_constant__ T body) {
  take_turn();
  const int64_t step = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < body.count; i += step)
    body(i);
}

template <class T, int kSize>
__global__ void __launch_bounds__(kThreads, 2) run_teams(const __grid_constant__ T body) {
  extern __shared__ float shared[];
  __shared__ float partials[kThreads / kWarp];
  take_turn();
  Team<kSize> team(partials, shared);
  const int64_t teams = blockDim.x / kSize;
  for (int64_t i = blockIdx.x * teams + threadIdx.x / kSize; i < body.blocks;
       i += gridDim.x * teams)
    body(team, i);
}

template <class T>
cudaError_t start(void (*kernel)(T), const T& body, int64_t threads, bool may_split,
                  int shared_floats, cudaStream_t stream) {
  // Little work is spread over more multiprocessors, in smaller blocks.
  constexpr int64_t kFewThreads = 128 * kThreads;
  const int size = may_split && threads < kFewThreads ? kThreads / 4 : kThreads;
  cudaFuncAttributes built{};
  if (const cudaError_t status = cudaFuncGetAttributes(&built, kernel)) return status;
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      dim3(static_cast<unsigned>(std::min((threads + size - 1) / size, kMostBlocks))),
      dim3(size),
      shared_floats * sizeof(float),
      stream,
      &early,
      built.ptxVersion >= 90 ? 1U : 0U};
  return cudaLaunchKernelEx(&config, kernel, body);
}

struct Launcher {
  cudaStream_t stream;

  template <class T>
  cudaError_t operator()(const T& body) const {
    if constexpr (WarpBody<T>) {
      if (body.by_warps())
        return start(run_teams<T, kWarp>, body, body.blocks * kWarp, true, 0, stream);
    }
    if constexpr (BlockBody<T>) {
      return start(run_teams<T, kThreads>, body, body.blocks * kThreads, false,
                   body.shared_floats(), stream);
    } else {
      return start(run_flat<T>, body, body.count, true, 0, stream);
    }
  }
};

}  // namespace

cudaError_t launch_body(const Body& body, cudaStream_t stream) {
  return std::visit(Launcher{stream}, body);
}

}  // namespace opscope::cuda
