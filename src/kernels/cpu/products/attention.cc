// Fused attention. The scores of a few queries at a time stay in the cache from the first product,
// through the softmax, to the second.
#include "kernels/attention.h"

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/products/gemm.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

enum { kQ, kK, kV, kMask, kY };

class Attention {
 public:
  Attention(const KernelRequest& request, const AttentionLayout& layout)
      : layout_(layout), heads_(layout.heads, layout.strides), options_(request.attention) {
    constexpr int64_t kScoreFloats = 16384;
    const int64_t tile = gemm_->tile_rows;
    const int64_t most = std::max(kScoreFloats / layout.keys, 4 * tile);
    const int64_t pieces =
        std::max(ceil_div(layout.queries, most), ceil_div(request.threads, heads_.count()));
    rows_ = round_up(ceil_div(layout.queries, pieces), tile);
    blocks_ = ceil_div(layout.queries, rows_);
    const bool worth_threads =
        heads_.count() * layout.queries * layout.keys * layout.depth >= 4 * kElementsPerThread;
    workers_ = static_cast<int>(
        std::min<int64_t>(worth_threads ? request.threads : 1, heads_.count() * blocks_));

    score_stride_ = round_up(layout.keys, gemm_->panel_width);
    const std::array<int64_t, 6> sizes{packed_size(layout.depth, layout.keys),
                                       packed_size(layout.keys, layout.value_depth),
                                       rows_ * layout.depth,
                                       rows_ * score_stride_,
                                       layout.keys,
                                       rows_};
    for (std::size_t i = 0; i < sizes.size(); ++i)
      starts_[i + 1] = starts_[i] + round_up(sizes[i], 16);
  }

  std::size_t scratch_bytes() const { return workers_ * starts_.back() * sizeof(float); }

  void operator()(const KernelArgs& args) const {
    const int64_t items = heads_.count() * blocks_;
    parallel_parts(workers_, [&](int worker) {
      float* own = reinterpret_cast<float*>(args.scratch) + worker * starts_.back();
      const int64_t first = items * worker / workers_;
      for (int64_t item = first; item < items * (worker + 1) / workers_; ++item) {
        heads_.for_rows(item / blocks_, item / blocks_ + 1, [&](const Offsets& head, int64_t) {
          if (item == first || item % blocks_ == 0) pack_head(args, head, own);
          const int64_t row = item % blocks_ * rows_;
          run_block(args, head, {row, std::min(row + rows_, layout_.queries)}, own);
        });
      }
    });
  }

 private:
  using Offsets = StridedLoop<5>::Offsets;
  enum { kKeys, kValues, kQueries, kScores, kMaskRow, kTotals };

  MatrixView matrix(const KernelArgs& args, const Offsets& head, int operand, int64_t rows,
                    int64_t columns) const {
    return {args.in(operand) + head[operand], rows, columns, layout_.row_stride(operand),
            layout_.column_stride(operand)};
  }

  void pack_head(const KernelArgs& args, const Offsets& head, float* own) const {
    pack_panels(matrix(args, head, kK, layout_.depth, layout_.keys), 1, own + starts_[kKeys]);
    pack_panels(matrix(args, head, kV, layout_.keys, layout_.value_depth), 1,
                own + starts_[kValues]);
  }

  const float* mask_row(const KernelArgs& args, const Offsets& head, int64_t row,
                        float* buffer) const {
    if (!args.inputs[kMask]) return nullptr;
    const MatrixView mask = matrix(args, head, kMask, layout_.queries, layout_.keys)
                                .part({row, row + 1}, {0, layout_.keys});
    if (mask.column_stride == 1) return static_cast<const float*>(mask.data);
    mask.copy_to(buffer, layout_.keys);
    return buffer;
  }

  void run_block(const KernelArgs& args, const Offsets& head, Range rows, float* own) const {
    const AttentionLayout& l = layout_;
    float* scores = own + starts_[kScores];
    float* totals = own + starts_[kTotals];
    matrix(args, head, kQ, l.queries, l.depth)
        .part(rows, {0, l.depth})
        .copy_to(own + starts_[kQueries], l.depth);
    gemm_->multiply({.m = rows.size(),
                     .n = score_stride_,
                     .k = l.depth,
                     .a = own + starts_[kQueries],
                     .a_stride = l.depth,
                     .b = own + starts_[kKeys],
                     .panel_stride = l.depth * gemm_->panel_width,
                     .c = scores,
                     .c_stride = score_stride_});
    for (int64_t i = 0; i < rows.size(); ++i) {
      float* row = scores + i * score_stride_;
      totals[i] =
          row_->attend(row, options_.scale,
                       mask_row(args, head, rows.begin + i, own + starts_[kMaskRow]), l.keys);
      if (totals[i] > 0 || !options_.zero_nan_rows) continue;
      std::fill_n(row, l.keys, 0);
      totals[i] = 1;
    }
    float* y = args.out() + head[kY] + rows.begin * l.row_stride(kY);
    gemm_->multiply({.m = rows.size(),
                     .n = l.value_depth,
                     .k = l.keys,
                     .a = scores,
                     .a_stride = score_stride_,
                     .b = own + starts_[kValues],
                     .panel_stride = l.keys * gemm_->panel_width,
                     .c = y,
                     .c_stride = l.row_stride(kY)});
    for (int64_t i = 0; i < rows.size(); ++i, y += l.row_stride(kY)) {
      const float inverse = 1 / totals[i];
      row_->binary(Binary::kMul, y, 1, &inverse, 0, y, l.value_depth);
    }
  }

  const GemmKernels* gemm_ = &gemm_kernels();
  const RowKernels* row_ = &row_kernels();
  AttentionLayout layout_;
  StridedLoop<5> heads_;
  Fused::Attention options_;
  int64_t rows_ = 0;  // In a block of queries.
  int64_t blocks_ = 0;
  int64_t score_stride_ = 0;
  int workers_ = 1;
  std::array<int64_t, 7> starts_{};  // Of each part of a worker's scratch, and its end.
};

KernelOrReason prepare_attention(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  Kernel kernel;
  kernel.variant = simd_target();
  const Attention attention(request, lay_out_attention(request, kernel));
  kernel.scratch_bytes = attention.scratch_bytes();
  kernel.run = attention;
  return kernel;
}

}  // namespace

void add_attention_kernels(KernelRegistry& registry) {
  registry.add(fused::kAttention, "highway.attention", prepare_attention);
}

}  // namespace opscope
