// Weights that stay in blocks of 2, 4 or 8 bits: MatMulNBits and GatherBlockQuantized.
#include <bit>

#include "graph/ops/decoders.h"
#include "kernels/cuda/products.h"

namespace opscope::cuda {
namespace {

struct BlocksPlan {
  BlocksPlan(Kernel& kernel, const KernelRequest& request, std::array<int, 3> inputs, int bits,
             int64_t block, int64_t width)
      : levels(input_port(kernel, request, inputs[0])),
        scales(input_port(kernel, request, inputs[1])),
        zeros(input_port(kernel, request, inputs[2])) {
    blocks.bits = bits;
    blocks.block_shift = std::countr_zero(static_cast<std::uint64_t>(block));
    blocks.width = width;
    blocks.blocks = ceil_div(width, block);
    blocks.usual_zero = levels.dtype == DType::kUInt8 ? static_cast<float>(1 << (bits - 1)) : 0;
  }

  Blocks with(const KernelArgs& args) const {
    Blocks bound = blocks;
    bound.levels = levels.of<Integers>(args);
    bound.scales = scales.of(args);
    if (is_float(zeros.dtype)) bound.float_zeros = zeros.of(args);
    if (!is_float(zeros.dtype)) bound.zeros = zeros.of<Integers>(args);
    return bound;
  }

  Port levels;
  Port scales;
  Port zeros;
  Blocks blocks;
};

/// A few rows read the blocks as they are. For more, all the weights are made floats in scratch
/// space first, which then costs little beside the product.
KernelOrReason prepare_block_matmul(const KernelRequest& request) {
  using W = BlockedWeights;
  constexpr int64_t kMostRows = 4;
  if (auto reason = not_floats(request)) return *reason;
  const std::vector<ValueId>& own = request.resolved->inputs;
  if (own.size() > W::kGroups && own[W::kGroups] != kNone) return decline("takes no g_idx");
  const W w = blocked_weights(request.attrs());
  const int64_t rows = element_count(request.shape(0)) / w.k;
  const bool is_fused = request.op == fused::kBlockMatMul;
  const auto inputs = is_fused ? EpiloguePlan::Inputs{} : EpiloguePlan::Inputs{W::kBias, kNone};
  const int64_t width = w.blocks * w.block;
  Kernel kernel;
  const BlocksPlan weights(kernel, request,
                           {W::kB, is_fused ? fused::kBlockScales : int{W::kScales},
                            is_fused ? fused::kBlockZeros : int{W::kZeros}},
                           w.bits, w.block, width);
  const DType result = narrowest(request);
  Gpu& gpu = gpu_of(request);
  const DType factors = gpu.product_dtype(request.dtype(0));
  if (rows <= kMostRows && w.k % kLanes == 0) {
    kernel.variant = "dots";
    const Port x = input_port(kernel, request, 0);
    const EpiloguePlan epilogue(kernel, request, result, inputs);
    return launching(kernel, request,
                     BlockDot{rows * w.n, static_cast<int>(rows), static_cast<int>(w.k), w.n},
                     [=](BlockDot& dot, const KernelArgs& args) {
                       dot.x = x.of(args);
                       dot.weights = weights.with(args);
                       dot.epilogue = epilogue.with(args);
                     });
  }
  kernel.variant = "cublaslt";
  kernel.input(0).dtype = factors;
  const std::size_t floats =
      add_scratch(kernel, w.n * width * static_cast<int64_t>(size_of(factors)));
  LibraryProduct product{
      blas_call(gpu, {w.n, rows, w.k, 1, {true, width}, {false, w.k}, 1, factors, result}), w.n,
      factors, result, inputs};
  product.before = [=, &gpu](const KernelArgs& args, Operands& operands) {
    operands.w = args.scratch + floats;
    gpu.launch(Unblock{w.n * width / kLanes, weights.with(args), {operands.w, factors}});
  };
  return finish_product(kernel, request, product);
}

KernelOrReason prepare_block_gather(const KernelRequest& request) {
  const BlockedTable table = blocked_table(request);
  if (table.shape.size() != 2 || table.gather_axis != 0 || table.block_axis != 1 ||
      is_float(request.dtype(0)) || element_count(table.shape) == 0)
    return decline("needs rows of integers, with their blocks along them");
  Kernel kernel;
  const BlocksPlan blocks(kernel, request, {0, 2, 3}, table.bits, table.block, table.shape[1]);
  const Port indices = input_port(kernel, request, 1);
  const Port y = output_port(kernel, request, narrowest(request));
  return launching(kernel, request,
                   GatherBlocks{element_count(request.output_shape()), table.shape[0]},
                   [=](GatherBlocks& gather, const KernelArgs& args) {
                     gather.table = blocks.with(args);
                     gather.indices = indices.of<Integers>(args);
                     gather.y = y.of(args);
                   });
}

}  // namespace

void add_block_kernels(KernelRegistry& registry) {
  registry.add(strf("com.microsoft.MatMulNBits {}", fused::kBlockMatMul), "cuda.block_matmul",
               prepare_block_matmul);
  registry.add("com.microsoft.GatherBlockQuantized", "cuda.gather", prepare_block_gather);
}

}  // namespace opscope::cuda
