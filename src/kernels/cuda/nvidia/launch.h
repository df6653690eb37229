#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/bodies/all.h"

namespace opscope::cuda {

/// Queues a body that has at least one element or block.
cudaError_t launch_body(const Body& body, cudaStream_t stream);

}  // namespace opscope::cuda
