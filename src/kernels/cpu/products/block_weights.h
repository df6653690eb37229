// Weights that stay in 4 or 8 bits, with a scale for each block of depths.
#pragma once

#include "graph/ops/decoders.h"
#include "kernels/cpu/products/gemm.h"
#include "kernels/cpu/simd/blocks.h"
#include "kernels/kernel.h"

namespace opscope {

struct BlockWeights {
  BlockFormat format;
  Memory panels;

  void decode_column(int64_t column, int64_t depth, float* to) const;
};

/// Why the weights of a MatMulNBits or a kBlockMatMul cannot be packed, if they cannot.
std::optional<std::string> not_packable(const KernelRequest& request);

/// Through the cache.
std::shared_ptr<const BlockWeights> block_weights(const KernelRequest& request);

/// Those that some product has made of these levels, scales and zero points, as MatMulNBits has
/// them. Otherwise null.
std::shared_ptr<const BlockWeights> block_weights_if_any(const BlockedWeights& sizes,
                                                         const std::vector<Constant>& stored);

/// Whether the node lets its activations be rounded to 8 bits, and this CPU gains by that.
bool quantizes_activations(const KernelRequest& request);

/// The floats of scratch space that `multiply_blocks` needs.
inline constexpr int64_t kDecodedFloats = 256 * kWidestPanel;

/// For any number of rows of floats.
void multiply_blocks(const BlockProduct& product, float* scratch);

}  // namespace opscope
