// The attention that a fusion has found.
#include "kernels/attention.h"

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/products/heads.h"

namespace opscope {
namespace {

enum { kQ, kK, kV, kMask, kY };

/// Takes the last of the heads' axes out of the layout, if k and v are the same all along it.
/// Returns its size, and gives `steps` its strides.
int64_t take_group(AttentionLayout& layout, std::array<int64_t, 5>& steps) {
  const std::size_t axis = layout.heads.size() - 1;
  if (layout.heads.empty() || layout.strides[kK][axis] != 0 || layout.strides[kV][axis] != 0)
    return 1;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    steps[i] = layout.strides[i][axis];
    layout.strides[i].erase(layout.strides[i].begin() + std::ssize(layout.heads) - 1);
  }
  const int64_t group = layout.heads.back();
  layout.heads.pop_back();
  return group;
}

KernelOrReason prepare_attention(const KernelRequest& request) {
  Kernel kernel;
  kernel.variant = simd_target();
  AttentionLayout l = lay_out_attention(request, kernel);
  std::array<int64_t, 5> steps{};
  const int64_t group = take_group(l, steps);
  const HeadAttention::Problem problem{
      .heads = element_count(l.heads),
      .group = group,
      .queries = l.queries,
      .most_keys = l.keys,
      .depth = l.depth,
      .value_depth = l.value_depth,
      .rows_are_runs = l.row_stride(kK) == 1 && l.column_stride(kV) == 1,
      .scale = request.attention.scale,
      .zero_nan_rows = request.attention.zero_nan_rows};
  // A 16-bit cache is read as it is, where converting it would take as long as using it.
  const DType stored = request.dtype(kK);
  if (is_half(stored) && problem.reads_in_place() && l.keys > 0 &&
      request.factors == DType::kFloat32) {
    kernel.input(kQ).dtype = kernel.input(kMask).dtype = DType::kFloat32;
    kernel.writes = {DType::kFloat32};
  } else if (auto reason = not_plain_float(request)) {
    return *reason;
  }
  const HeadAttention attention(problem, request.threads);
  kernel.scratch_bytes = attention.scratch_bytes();
  kernel.run = [attention, l, steps, stored, heads = StridedLoop<5>(l.heads, l.strides),
                cache = request.cache_of(l.keys)](const KernelArgs& args) {
    const int64_t keys = cache ? cache->total : l.keys;
    const auto head_at = [&](int64_t index) {
      Head head;
      heads.for_rows(index, index + 1, [&](const auto& at, int64_t) {
        const auto matrix = [&](int operand, int64_t rows, int64_t columns, DType dtype) {
          if (!args.inputs[operand]) return MatrixView{};
          return MatrixView{
              args.in<char>(operand) + at[operand] * static_cast<int64_t>(size_of(dtype)),
              rows,
              columns,
              l.row_stride(operand),
              l.column_stride(operand),
              dtype};
        };
        head = {matrix(kQ, l.queries, l.depth, DType::kFloat32),
                matrix(kK, l.depth, keys, stored),
                matrix(kV, keys, l.value_depth, stored),
                matrix(kMask, l.queries, keys, DType::kFloat32),
                steps[kQ],
                steps[kMask],
                args.out() + at[kY],
                l.row_stride(kY),
                steps[kY]};
      });
      return head;
    };
    attention.run(std::ref(head_at), keys, args.scratch);
  };
  return kernel;
}

}  // namespace

void add_attention_kernels(KernelRegistry& registry) {
  registry.add(fused::kAttention, "highway.attention", prepare_attention);
}

}  // namespace opscope
