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
    packed_ = cached_weights(strf("{}: {} {}", PackedBytes::format(), b_.depth, b_.depth_stride),
                             {weights, zeros}, [&] {
                               const Tensor dense = zeros ? zeros->dense() : Tensor();
                               return PackedBytes(right_matrix(weights->data, dense.raw_data()));
                             });
  }

  bool is_packed() const { return packed_ != nullptr; }
  std::size_t scratch_bytes() const { return epilogue_.terms_bytes() + workers_ * worker_bytes(); }

  void operator()(const KernelArgs& args) const {
    epilogue_.prepare(args);
    const int64_t items = batch_.count() * gemm_.parts();
    if (items == 1 && packed_) {  // A small layer takes no longer than sharing it out would.
      return gemm_.run(args, 0, args.scratch + epilogue_.terms_bytes(),
                       {coding_(args), args.in<std::uint8_t>(0), problem_.a[problem_.a.size() - 2]},
                       *packed_, epilogue_);
    }
    parallel_parts(workers_, [&](int worker) {
      std::byte* buffer = args.scratch + epilogue_.terms_bytes() + worker * worker_bytes();
      for (int64_t item = items * worker / workers_; item < items * (worker + 1) / workers_; ++item)
        run_part(args, item / gemm_.parts(), static_cast<int>(item % gemm_.parts()), buffer);
    });
  }

 private:
  std::size_t worker_bytes() const { return gemm_.part_bytes() + (packed_ ? 0 : room_bytes_); }

  ByteMatrix right_matrix(const void* data, const void* zeros) const {
    ByteMatrix b = b_;
    b.data = static_cast<const std::uint8_t*>(data);
    b.zeros = static_cast<const std::uint8_t*>(zeros);
    return b;
  }

  void run_part(const KernelArgs& args, int64_t index, int part, std::byte* buffer) const {
    batch_.for_rows(index, index + 1, [&](const auto& at, int64_t) {
      const auto multiply = [&](const PackedBytes& b) {
        gemm_.run(
            args, part, buffer,
            {coding_(args), args.in<std::uint8_t>(0) + at[0], problem_.a[problem_.a.size() - 2]}, b,
            epilogue_, index * problem_.geometry.m);
      };
      if (packed_) return multiply(*packed_);
      multiply({right_matrix(args.in<std::uint8_t>(roles_.w) + at[1],
                             roles_.w_zero == kNone ? nullptr : args.inputs[roles_.w_zero]),
                buffer + gemm_.part_bytes()});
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
  std::shared_ptr<const PackedBytes> packed_;
  std::size_t room_bytes_ = PackedBytes::bytes_for(b_.depth, b_.columns);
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
  kernel.multiplies = DType::kInt8;
  kernel.input(0).strides = plain.strides(0);
  kernel.input(w) = {.strides = plain.strides(1), .packed = product.is_packed()};
  kernel.scratch_bytes = product.scratch_bytes();
  kernel.run = product;
  return kernel;
}

}  // namespace

void add_integer_matmul_kernels(KernelRegistry& registry) {
  registry.add(strf("MatMulInteger QLinearMatMul tflite.rescaled_matmul {}", fused::kIntegerMatMul),
               "highway.int8_gemm", prepare_integer_matmul);
}

}  // namespace opscope
