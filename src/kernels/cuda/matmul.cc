// MatMul and Gemm. BLAS is column-major, so a row-major a b is computed as its transpose, b' a'.
#include "kernels/cuda/products.h"
#include "kernels/matmul_batch.h"
#include "kernels/weight_cache.h"

namespace opscope::cuda {
namespace {

/// A [rows, columns] matrix as BLAS sees its transpose, if it can.
std::optional<BlasProblem::Matrix> as_blas(int64_t rows, int64_t columns, const Strides& strides) {
  const int64_t down = strides[strides.size() - 2];
  const int64_t across = strides.back();
  if ((across == 1 || columns == 1) && (down >= columns || rows == 1)) {
    return BlasProblem::Matrix{false, rows == 1 ? columns : down};
  }
  if ((down == 1 || rows == 1) && across >= rows) return BlasProblem::Matrix{true, across};
  return std::nullopt;
}

std::optional<BlasProblem> blas_problem(const KernelRequest& request,
                                        const std::array<Strides, 2>& strides) {
  const MatMulBatch batch(request, strides[0], strides[1]);
  const MatMulGeometry& g = batch.geometry;
  const StridedLoop<2> loop(g.batch, {batch.a, batch.b});
  std::optional<BlasProblem::Matrix> x = as_blas(g.m, g.k, batch.a);
  std::optional<BlasProblem::Matrix> w = as_blas(g.k, g.n, batch.b);
  if (!x || !w || !loop.outer().empty() || std::max({g.m, g.n, g.k, loop.count()}) > INT32_MAX)
    return std::nullopt;
  x->batch_stride = loop.row().strides[0];
  w->batch_stride = loop.row().strides[1];
  return BlasProblem{g.n, g.m, g.k, loop.count(), *w, *x, g.alpha};
}

KernelOrReason prepare_blas(const KernelRequest& request) {
  if (auto reason = not_floats(request)) return *reason;
  if (!has_plain_bias(request)) return decline("needs C to be one row, with beta 1");
  std::array<Strides, 2> strides;
  std::optional<BlasProblem> problem;
  // As the inputs lie if that works, else with the second, the first or both made row-major.
  for (int rearranged = 0; rearranged < 4 && !problem; ++rearranged) {
    for (const int i : {0, 1}) {
      const Shape& shape = request.shape(i);
      strides[i] = rearranged & (2 >> i)
                       ? row_major(shape)
                       : strides_in_order(shape, memory_order(shape, request.strides(i)));
    }
    problem = blas_problem(request, strides);
  }
  if (!problem) return decline("needs evenly spaced matrices");

  Gpu& gpu = gpu_of(request);
  problem->factors = gpu.product_dtype(request.dtype(0));
  problem->result = narrowest(request);
  const Constant& weights = request.inputs[1].constant;
  if (weights && request.rank(1) == 2 && is_half(problem->factors)) {
    const WeightLayout layout(problem->m, problem->k, problem->factors);
    problem->w = layout.matrix;
    strides[1] = layout.strides;
    if (!request.attrs().is_set("transB")) std::swap(strides[1][0], strides[1][1]);
  }
  Kernel kernel;
  for (const int i : {0, 1}) kernel.input(i) = {.strides = strides[i], .dtype = problem->factors};
  LibraryProduct product{blas_call(gpu, *problem), problem->m, problem->factors, problem->result};
  if (weights) product.weights = weights_as(weights, strides[1], &gpu, problem->factors);
  return finish_product(kernel, request, product);
}

KernelOrReason prepare_direct(const KernelRequest& request) {
  if (auto reason = not_floats(request)) return *reason;
  const MatMulGeometry g = matmul_geometry(request);
  Kernel kernel;
  Strides a = g.matrix_strides(request, 0, read_as_is(kernel, request, 0, request.shape(0)));
  Strides b = g.matrix_strides(request, 1, read_as_is(kernel, request, 1, request.shape(1)));
  Shape shape = g.batch;
  shape.insert(shape.end(), {g.m, g.n});
  DirectMatMul body;
  body.count = element_count(shape);
  body.depth = g.k;
  body.a_step = std::exchange(a.back(), 0);
  body.b_step = std::exchange(b[b.size() - 2], 0);
  body.alpha = g.alpha;
  body.beta = g.beta;
  const bool adds = request.has(fused::kBias) && g.beta != 0;
  const Strides c = adds ? read_as_is(kernel, request, fused::kBias, shape) : Strides{};
  if (!fill_walk(body.walk, shape, {a, b, c})) return kTooManyAxes;
  const std::array ports{input_port(kernel, request, 0), input_port(kernel, request, 1),
                         input_port(kernel, request, adds ? fused::kBias : kNone)};
  const EpiloguePlan rest(kernel, request, narrowest(request), {.bias = kNone});
  return launching(kernel, request, body, [=](DirectMatMul& product, const KernelArgs& args) {
    product.a = ports[0].of(args);
    product.b = ports[1].of(args);
    product.c = ports[2].of(args);
    product.epilogue = rest.with(args);
  });
}

}  // namespace

void add_matmul_kernels(KernelRegistry& registry) {
  const std::string ops = strf("MatMul Gemm {}", fused::kMatMul);
  registry.add(ops, "cublaslt.matmul", prepare_blas);
  registry.add(ops, "cuda.matmul", prepare_direct);
}

}  // namespace opscope::cuda
