// MatMul and Gemm.
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/products/gemm.h"
#include "kernels/matmul_batch.h"
#include "kernels/weight_cache.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

MatrixView left_matrix(const MatMulBatch& batch, const void* data) {
  return {data, batch.geometry.m, batch.geometry.k, batch.a[batch.a.size() - 2], batch.a.back()};
}

MatrixView right_matrix(const MatMulBatch& batch, const void* data) {
  return {data, batch.geometry.k, batch.geometry.n, batch.b[batch.b.size() - 2], batch.b.back()};
}

std::string panels_key(const MatrixView& b, float alpha, DType factors) {
  return strf("{} panels of {}: {} {} {} {}", weight_format(b.dtype, factors, b.rows).name,
              gemm_kernels().panel_width, b.rows, b.row_stride, b.column_stride, alpha);
}

class MatMul {
 public:
  MatMul(const KernelRequest& request, const MatMulBatch& problem,
         std::shared_ptr<const PackedWeights> packed)
      : problem_(problem),
        batch_(problem.geometry.batch, {problem.a, problem.b}),
        plan_(problem.geometry.m, problem.geometry.k, problem.geometry.n,
              batch_.count() >= 2 * int64_t{request.threads} ? 1 : request.threads),
        packed_(std::move(packed)),
        activation_(request.activation),
        has_bias_(request.has(fused::kBias)),
        has_residual_(request.has(fused::kResidual)) {
    const MatMulGeometry& g = problem.geometry;
    const bool worth_threads = element_count(g.output) * g.k >= 8 * kElementsPerThread;
    workers_ = static_cast<int>(std::min<int64_t>(batch_.count() * plan_.parts(),
                                                  worth_threads ? request.threads : plan_.parts()));
    worker_floats_ = plan_.buffer_size() + (packed_ ? 0 : round_up(packed_size(g.k, g.n), 16));
  }

  std::size_t scratch_bytes() const { return workers_ * worker_floats_ * sizeof(float); }

  /// `start`, if given, holds what the product is added to, in place of any bias.
  void run(const KernelArgs& args, const float* start) const {
    const int64_t items = batch_.count() * plan_.parts();
    parallel_parts(workers_, [&](int worker) {
      float* buffer = reinterpret_cast<float*>(args.scratch) + worker * worker_floats_;
      for (int64_t item = items * worker / workers_; item < items * (worker + 1) / workers_;
           ++item) {
        run_part(args, start, item / plan_.parts(), static_cast<int>(item % plan_.parts()), buffer);
      }
    });
  }

 private:
  void run_part(const KernelArgs& args, const float* start, int64_t index, int part,
                float* buffer) const {
    const MatMulGeometry& g = problem_.geometry;
    const Range columns = plan_.columns(part);
    const float* residual = has_residual_ ? args.in(fused::kResidual) : start;
    GemmOperands operands{.c = args.out() + index * g.m * g.n,
                          .c_stride = g.n,
                          .bias = has_bias_ && !start ? args.in(fused::kBias) : nullptr,
                          .residual = residual ? residual + index * g.m * g.n : nullptr,
                          .activation = activation_};
    batch_.for_rows(index, index + 1, [&](const auto& at, int64_t) {
      if (packed_) {
        operands.panels = packed_->from(columns.begin * g.k);
      } else {
        float* panels = buffer + plan_.buffer_size();
        pack_panels(right_matrix(problem_, args.in(1) + at[1]).part({0, g.k}, columns), g.alpha,
                    panels);
        operands.panels = {panels};
      }
      const MatrixView a = left_matrix(problem_, args.in(0) + at[0]);
      plan_.run(plan_.rows(part), columns, operands, [&](Range rows, Range depths) {
        return plan_.fetch(a.part(rows, depths), buffer);
      });
    });
  }

  MatMulBatch problem_;
  StridedLoop<2> batch_;
  GemmPlan plan_;
  std::shared_ptr<const PackedWeights> packed_;
  Unary activation_;
  bool has_bias_;
  bool has_residual_;
  int workers_ = 1;
  int64_t worker_floats_ = 0;
};

KernelOrReason prepare_matmul(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  const MatMulBatch problem(request, request.strides(0), request.strides(1));
  const MatMulGeometry& g = problem.geometry;
  std::shared_ptr<const PackedWeights> packed = packed_weights(request);

  Kernel kernel;
  kernel.variant = simd_target();
  if (packed && packed->rounds_activations()) kernel.multiplies = DType::kBFloat16;
  kernel.input(0).strides = request.strides(0);
  kernel.input(1) = {.strides = request.strides(1), .packed = packed != nullptr};
  kernel.input(fused::kResidual).in_place = true;
  const MatMul product(request, problem, std::move(packed));
  kernel.scratch_bytes = product.scratch_bytes();

  if (has_plain_bias(request)) {
    kernel.run = [product](const KernelArgs& args) { product.run(args, nullptr); };
    return kernel;
  }
  // Gemm's C is not a plain bias, so the output starts as beta * C.
  if (request.has(fused::kResidual)) return decline("needs C to be one row, beside a residual");
  const Shape& c = request.shape(fused::kBias);
  const StridedLoop<1> c_loop(g.output, {broadcast_strides(c, row_major(c), g.output)});
  kernel.run = [product, c_loop, beta = g.beta](const KernelArgs& args) {
    float* next = args.out();
    c_loop.for_each([&](const auto& at) { *next++ = beta == 0 ? 0 : beta * args.in(2)[at[0]]; });
    product.run(args, args.out());
  };
  return kernel;
}

}  // namespace

std::shared_ptr<const PackedWeights> packed_weights(const KernelRequest& request) {
  const Constant& weights = request.inputs[1].constant;
  if (!weights) return nullptr;
  const MatMulBatch stored(request, request.strides(0), weights->strides);
  if (!stored.shares_b()) return nullptr;
  MatrixView b = right_matrix(stored, weights->data);
  b.dtype = weights->dtype;
  const float alpha = stored.geometry.alpha;
  return cached_weights(panels_key(b, alpha, request.factors), {weights},
                        [&] { return pack_weights(b, alpha, request.factors, weights->owner); });
}

std::shared_ptr<const PackedWeights> packed_weights_if_any(const Constant& matrix) {
  const MatrixView b{matrix->data,       matrix->shape[0],   matrix->shape[1],
                     matrix->strides[0], matrix->strides[1], matrix->dtype};
  return std::static_pointer_cast<const PackedWeights>(
      find_weights(panels_key(b, 1, DType::kFloat32), {matrix}));
}

void add_matmul_kernels(KernelRegistry& registry) {
  registry.add(strf("MatMul Gemm {}", fused::kMatMul), "highway.gemm", prepare_matmul);
}

}  // namespace opscope
