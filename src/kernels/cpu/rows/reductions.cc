// Softmax, layer normalisation, sums and extremes. Each asks for its reduced axes innermost, unless
// they already lie together in memory.
#include <algorithm>
#include <numeric>

#include "graph/ops/definitions.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/simd/simd.h"
#include "kernels/log_softmax.h"
#include "kernels/row_layouts.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

/// Calls `work(offset)` for each of `rows` rows of `size`, on as many threads as they deserve.
template <class Work>
void for_each_row(int64_t rows, int64_t size, const Work& work) {
  parallel_for(rows, ceil_div(kElementsPerThread / 2, size), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) work(row * size);
  });
}

KernelOrReason prepare_softmax(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  Kernel kernel;
  kernel.variant = simd_target();
  kernel.run = [lines = lay_out_softmax(request, kernel), logarithm = request.op == "LogSoftmax",
                softmax = row_kernels().softmax](const KernelArgs& args) {
    for_each_row(lines.outer, lines.size, [&](int64_t at) {
      softmax(args.in(0) + at, args.out() + at, lines.size, logarithm);
    });
  };
  return kernel;
}

KernelOrReason prepare_fused_log_softmax(const KernelRequest& request) {
  const bool wide = request.dtype(0) == DType::kFloat64;
  if (auto reason = wide ? std::nullopt : not_plain_float(request)) return *reason;
  const Shape& shape = request.shape(0);
  const std::vector<bool> reduced = reduced_axes(request);
  std::vector<int> order = memory_order(shape, request.strides(0));
  std::stable_partition(order.begin(), order.end(), [&](int axis) { return !reduced[axis]; });
  int64_t rows = 1;
  int64_t size = 1;
  for (const int axis : order) (reduced[axis] ? size : rows) *= shape[axis];
  Kernel kernel;
  kernel.variant = wide ? "float64" : simd_target();
  kernel.output_strides = strides_in_order(shape, order);
  kernel.input(0) = {.strides = kernel.output_strides, .in_place = true};
  if (request.has(1)) kernel.input(1).packed = true;
  kernel.run = [wide, rows, size, softmax = row_kernels().softmax](const KernelArgs& args) {
    for_each_row(rows, size, [&](int64_t at) {
      if (!wide) return softmax(args.in(0) + at, args.out() + at, size, true);
      log_softmax(
          size, [&](int64_t i) { return args.in<double>(0)[at + i]; },
          [&](int64_t i, double value) { args.out<double>()[at + i] = value; });
    });
  };
  return kernel;
}

/// RMSNormalization under either name, and SkipSimplifiedLayerNormalization, which first adds a
/// skip and any bias, and may give that sum as output 3.
KernelOrReason prepare_rms_norm(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  const bool skips = request.op.starts_with("com.microsoft");
  const Shape row{request.shape(0).empty() ? 0 : request.shape(0).back()};
  const int scale = skips ? 2 : 1;
  if (request.shape(scale) != row || request.dtype(scale) != DType::kFloat32 ||
      (!skips && request.axis() + 1 != request.rank(0)))
    return decline("needs the last axis alone, and a float32 scale for each of its elements");
  if (skips &&
      (request.shape(1) != request.shape(0) || (request.has(3) && request.shape(3) != row)))
    return decline("needs a skip of the input's shape, and a bias of one row");
  const auto wants = [&](int output) {
    return output < request.output_count && !request.node->outputs[output].empty();
  };
  if (wants(1) || wants(2)) return decline("gives no statistics");
  Kernel kernel;
  kernel.variant = simd_target();
  kernel.run = [=, size = row[0], count = element_count(request.shape(0)) / row[0],
                epsilon = request.attrs().real("epsilon"), has_bias = request.has(3),
                kept = wants(3) ? 3 : 0, &rows = row_kernels()](const KernelArgs& args) {
    for_each_row(count, size, [&](int64_t at) {
      const float* x = args.in(0) + at;
      float* sum = args.out(kept) + at;
      if (has_bias) rows.binary(Binary::kAdd, std::exchange(x, sum), 1, args.in(3), 1, sum, size);
      if (skips) rows.binary(Binary::kAdd, std::exchange(x, sum), 1, args.in(1) + at, 1, sum, size);
      rows.rms_norm(x, args.in(scale), epsilon, args.out() + at, size);
    });
  };
  return kernel;
}

KernelOrReason prepare_layer_norm(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  if (auto reason = not_plain_layer_norm(request)) return *reason;
  Kernel kernel;
  kernel.variant = simd_target();
  kernel.run = [lines = lay_out_layer_norm(request, kernel), has_bias = request.has(2),
                normalize = row_kernels().layer_norm](const KernelArgs& args) {
    for_each_row(lines.outer, lines.size, [&](int64_t at) {
      normalize(args.in(0) + at, args.in(1), has_bias ? args.in(2) : nullptr, lines.epsilon,
                args.out() + at, lines.size);
    });
  };
  return kernel;
}

/// Of int64, as a mask's rows are summed.
template <class T>
Kernel integer_sums(const KernelRequest& request) {
  Kernel kernel;
  kernel.run = [split = lay_out_reduction(request, kernel)](const KernelArgs& args) {
    const auto* x = args.in<T>(0);  // It is unsigned, so that a sum wraps.
    auto* y = args.out<T>();
    std::fill_n(y, split.outer * split.inner, 0);
    for (int64_t block = 0; block < split.outer; ++block, y += split.inner) {
      if (split.inner == 1)
        *y = std::accumulate(x + block * split.size, x + (block + 1) * split.size, *y);
      for (int64_t i = 0; split.inner > 1 && i < split.size * split.inner; ++i)
        y[i % split.inner] += x[block * split.size * split.inner + i];
    }
  };
  return kernel;
}

KernelOrReason prepare_sum(const KernelRequest& request) {
  if (request.op == "ReduceSum" && element_count(request.shape(0)) > 0) {
    if (request.dtype(0) == DType::kInt32) return integer_sums<std::uint32_t>(request);
    if (request.dtype(0) == DType::kInt64) return integer_sums<std::uint64_t>(request);
  }
  if (auto reason = not_plain_float(request)) return *reason;
  Kernel kernel;
  kernel.variant = simd_target();
  const AxisSplit split = lay_out_reduction(request, kernel);
  const float divisor = request.op == "ReduceSum" ? 1 : static_cast<float>(split.size);
  // One block, as a global pool has, is shared among threads by its rows.
  const auto parts = static_cast<int>(std::min<int64_t>(
      {request.threads, split.size, split.size * split.inner / kElementsPerThread}));
  if (split.outer == 1 && split.inner > 1 && parts > 1) {
    kernel.scratch_bytes = parts * split.inner * sizeof(float);
    kernel.run = [split, divisor, parts, &rows = row_kernels()](const KernelArgs& args) {
      auto* sums = reinterpret_cast<float*>(args.scratch);
      parallel_parts(parts, [&](int part) {
        const int64_t first = split.size * part / parts;
        rows.sum_rows(args.in(0) + first * split.inner, split.size * (part + 1) / parts - first,
                      sums + part * split.inner, split.inner);
      });
      rows.sum_rows(sums, parts, args.out(), split.inner);
      rows.binary(Binary::kDiv, args.out(), 1, &divisor, 0, args.out(), split.inner);
    };
    return kernel;
  }
  kernel.run = [split, divisor, &rows = row_kernels()](const KernelArgs& args) {
    const int64_t block = split.size * split.inner;
    for_each_row(split.outer, block, [&](int64_t at) {
      const float* x = args.in(0) + at;
      float* y = args.out() + at / split.size;
      if (split.inner == 1) {
        *y = rows.sum(x, split.size) / divisor;
        return;
      }
      rows.sum_rows(x, split.size, y, split.inner);
      rows.binary(Binary::kDiv, y, 1, &divisor, 0, y, split.inner);
    });
  };
  return kernel;
}

/// Long runs of columns are shared among threads, since a global pool has only one block of them.
KernelOrReason prepare_extreme(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  static constexpr int64_t kColumns = 256;
  Kernel kernel;
  kernel.variant = simd_target();
  kernel.run = [split = lay_out_reduction(request, kernel),
                function = request.op == "ReduceMin" ? Binary::kMin : Binary::kMax,
                &rows = row_kernels()](const KernelArgs& args) {
    const int64_t runs = ceil_div(split.inner, kColumns);
    const int64_t size = split.size * std::min(split.inner, kColumns);
    for_each_row(split.outer * runs, size, [&](int64_t at) {
      const int64_t block = at / size / runs;
      const int64_t first = at / size % runs * kColumns;
      const float* x = args.in(0) + block * split.size * split.inner + first;
      float* y = args.out() + block * split.inner + first;
      if (split.inner == 1) {
        *y = rows.extreme(function, x, split.size);
        return;
      }
      const int64_t count = std::min(kColumns, split.inner - first);
      std::copy_n(x, count, y);
      for (int64_t i = 1; i < split.size; ++i)
        rows.binary(function, y, 1, x + i * split.inner, 1, y, count);
    });
  };
  return kernel;
}

}  // namespace

void add_reduction_kernels(KernelRegistry& registry) {
  registry.add("Softmax LogSoftmax", "highway.softmax", prepare_softmax);
  registry.add(fused::kLogSoftmax, "highway.softmax", prepare_fused_log_softmax);
  registry.add(strf("LayerNormalization {}", fused::kLayerNorm), "highway.layer_norm",
               prepare_layer_norm);
  registry.add(
      "RMSNormalization SimplifiedLayerNormalization "
      "com.microsoft.SkipSimplifiedLayerNormalization",
      "highway.rms_norm", prepare_rms_norm);
  registry.add("ReduceSum ReduceMean GlobalAveragePool", "highway.sum", prepare_sum);
  registry.add("ReduceMax ReduceMin GlobalMaxPool", "highway.extreme", prepare_extreme);
}

}  // namespace opscope
