// Matrix products of 8-bit tensors.
#include <numeric>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/integers/product.h"
#include "kernels/matmul_batch.h"
#include "kernels/weight_cache.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

class IntegerMatMul {
 public:
  /// In `plain`, the right-hand matrix is input 1.
  IntegerMatMul(const KernelRequest& request, const KernelRequest& plain)
      : roles_(IntegerProduct::of(request)),
        problem_(plain, plain.strides(0), plain.strides(1)),
        batch_(problem_.geometry.batch, {problem_.a, problem_.b}),
        gemm_(problem_.geometry.m, problem_.geometry.k, problem_.geometry.n,
              batch_.count() > 1 ? 1 : request.threads),
        epilogue_(request, problem_.geometry.n),
        coding_(request, request.dtype(0), kNone, roles_.x_zero),
        b_{nullptr,
           problem_.geometry.k,
           problem_.geometry.n,
           problem_.b[problem_.b.size() - 2],
           problem_.b.back(),
           plain.dtype(1) == DType::kInt8,
           nullptr,
           roles_.w_zero != kNone && element_count(request.shape(roles_.w_zero)) > 1 ? 1 : 0},
        workers_(
            static_cast<int>(std::min<int64_t>(batch_.count() * gemm_.parts(), request.threads))) {
    const Constant& weights = plain.inputs[1].constant;
    const Constant zeros =
        roles_.w_zero == kNone ? nullptr : request.inputs[roles_.w_zero].constant;
    if (!weights || !problem_.shares_b() || (roles_.w_zero != kNone && !zeros)) return;
    packed_ = cached_weights(strf("pairs in panels of {}: {} {}", integer_kernels().panel_width,
                                  b_.depth, b_.depth_stride),
                             {weights, zeros}, [&] {
                               const Tensor dense = zeros ? zeros->dense() : Tensor();
                               Memory panels = allocate(b_.packed_bytes());
                               pack(weights->data, dense.raw_data(), panels.get());
                               return panels;
                             });
  }

  bool is_packed() const { return packed_ != nullptr; }
  std::size_t scratch_bytes() const { return epilogue_.terms_bytes() + workers_ * worker_bytes(); }

  void operator()(const KernelArgs& args) const {
    epilogue_.prepare(args);
    const int64_t items = batch_.count() * gemm_.parts();
    parallel_parts(workers_, [&](int worker) {
      std::byte* buffer = args.scratch + epilogue_.terms_bytes() + worker * worker_bytes();
      for (int64_t item = items * worker / workers_; item < items * (worker + 1) / workers_; ++item)
        run_part(args, item / gemm_.parts(), static_cast<int>(item % gemm_.parts()), buffer);
    });
  }

 private:
  std::size_t worker_bytes() const {
    return gemm_.part_bytes() + (packed_ ? 0 : b_.packed_bytes());
  }

  void pack(const void* data, const void* zeros, std::byte* panels) const {
    ByteMatrix b = b_;
    b.data = static_cast<const std::uint8_t*>(data);
    b.zeros = static_cast<const std::uint8_t*>(zeros);
    b.pack(reinterpret_cast<std::int16_t*>(panels));
  }

  void run_part(const KernelArgs& args, int64_t index, int part, std::byte* buffer) const {
    const ByteCode code = coding_(args);
    const int64_t row_stride = problem_.a[problem_.a.size() - 2];
    batch_.for_rows(index, index + 1, [&](const auto& at, int64_t) {
      std::byte* panels = packed_ ? packed_->get() : buffer + gemm_.part_bytes();
      if (!packed_)
        pack(args.in<std::uint8_t>(roles_.w) + at[1],
             roles_.w_zero == kNone ? nullptr : args.inputs[roles_.w_zero], panels);
      const std::uint8_t* a = args.in<std::uint8_t>(0) + at[0];
      const auto fetch = [&](Range rows, std::int16_t* to, int64_t stride) {
        for (int64_t i = rows.begin; i < rows.end; ++i, to += stride)
          widen_(a + i * row_stride, code, to, b_.depth);
      };
      gemm_.run(args, part, buffer, std::cref(fetch), reinterpret_cast<const std::int16_t*>(panels),
                epilogue_, index * problem_.geometry.m);
    });
  }

  IntegerProduct roles_;
  MatMulBatch problem_;
  StridedLoop<2> batch_;
  IntegerGemm gemm_;
  IntegerEpilogue epilogue_;
  ByteCoding coding_;
  ByteMatrix b_;
  int workers_;
  std::shared_ptr<const Memory> packed_;
  decltype(IntegerKernels::widen) widen_ = integer_kernels().widen;
};

/// The left-hand matrix is read a row at a time, so each of its rows must be one run of bytes.
/// Under `transA` those are the input's columns.
Strides with_dense_rows(const KernelRequest& request) {
  const int rank = request.rank(0);
  const int depth_axis = rank > 1 && request.attrs().is_set("transA") ? rank - 2 : rank - 1;
  if (request.strides(0)[depth_axis] == 1) return request.strides(0);
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[depth_axis], order.back());
  return strides_in_order(request.shape(0), order);
}

KernelOrReason prepare_integer_matmul(const KernelRequest& request) {
  const int w = IntegerProduct::of(request).w;
  KernelRequest plain = request;
  plain.inputs = {request.inputs[0], request.inputs[w]};
  if (auto reason = not_plain_integer_product(request, matmul_geometry(plain).n)) return *reason;
  plain.inputs[0].strides = with_dense_rows(plain);
  const IntegerMatMul product(request, plain);
  Kernel kernel;
  kernel.variant = simd_target();
  kernel.input(0).strides = plain.strides(0);
  kernel.input(w) = {.strides = plain.strides(1), .packed = product.is_packed()};
  kernel.scratch_bytes = product.scratch_bytes();
  kernel.run = product;
  return kernel;
}

}  // namespace

void add_integer_matmul_kernels(KernelRegistry& registry) {
  registry.add(strf("MatMulInteger QLinearMatMul {}", fused::kIntegerMatMul), "highway.int8_gemm",
               prepare_integer_matmul);
}

}  // namespace opscope
