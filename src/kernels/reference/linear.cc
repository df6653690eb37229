#include <algorithm>
#include <cmath>

#include "graph/ops/definitions.h"
#include "kernels/reference/reference.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

template <class T>
void multiply(const ReferenceCall& call) {
  using W = Wrapping<T>;
  const MatMulGeometry g = matmul_geometry(call.op);
  const std::vector<W> a = call.in(0).all<W>();
  const std::vector<W> b = call.in(1).all<W>();
  const Strides as = g.matrix_strides(call.op, 0, row_major(call.op.shape(0)));
  const Strides bs = g.matrix_strides(call.op, 1, row_major(call.op.shape(1)));
  const int row_axis = rank_of(g.batch);

  std::vector<W> sums(element_count(g.output));
  W* row = sums.data();
  StridedLoop<2>(g.batch, {as, bs}).for_each([&](const auto& at) {
    for (int64_t i = 0; i < g.m; ++i, row += g.n) {
      for (int64_t k = 0; k < g.k; ++k) {
        const W left = a[at[0] + i * as[row_axis] + k * as[row_axis + 1]];
        const W* right = b.data() + at[1] + k * bs[row_axis];
        for (int64_t j = 0; j < g.n; ++j) row[j] += left * right[j * bs[row_axis + 1]];
      }
    }
  });

  const Elements y = call.out();
  const bool adds = call.op.has(2) && g.beta != 0;
  const Strides cs = adds ? call.in(2).strides_as(y.shape) : Strides(y.shape.size());
  // Whole factors keep a product of integers exact.
  const bool whole = g.alpha == std::floor(g.alpha) && g.beta == std::floor(g.beta);
  const auto alpha = load_element<W>(DType::kFloat32, &g.alpha, 0);
  const auto beta = load_element<W>(DType::kFloat32, &g.beta, 0);
  int64_t next = 0;
  StridedLoop<1>(y.shape, {cs}).for_each([&](const auto& at) {
    const W sum = sums[next];
    const W c = adds ? call.in(2).get<W>(at[0]) : 0;
    if (whole) return y.set(next++, alpha * sum + beta * c);
    y.set(next++, g.alpha * static_cast<double>(static_cast<T>(sum)) +
                      g.beta * static_cast<double>(static_cast<T>(c)));
  });
}

void run_grouped_product(const ReferenceCall& call) {
  const MatMulGeometry g = matmul_geometry(call.op);
  const std::vector<double> x = call.in(0).all();
  const Elements weights = call.in(1);
  const Elements groups = call.in(2);
  const Strides strides = g.matrix_strides(call.op, 1, row_major(weights.shape));
  for (int64_t i = 0, count = groups.count(); i < count; ++i) {
    const auto group = groups.get<int64_t>(i);
    if (group < 0 || group >= g.batch[0])
      throw invalid("group {} is out of range; expected 0 to {}", group, g.batch[0] - 1);
    const double* row = x.data() + i / groups.shape[1] * g.k;
    for (int64_t j = 0; j < g.n; ++j) {
      double sum = call.op.has(3) ? call.in(3).get(group * g.n + j) : 0;
      for (int64_t k = 0; k < g.k; ++k)
        sum += row[k] * weights.get(group * strides[0] + k * strides[1] + j * strides[2]);
      call.out().set(i * g.n + j, sum);
    }
  }
}

/// By elimination, with the largest pivot in each column.
double determinant(double* a, int64_t n) {
  double result = 1;
  for (int64_t i = 0; i < n && result != 0; ++i) {
    int64_t pivot = i;
    for (int64_t row = i; row < n; ++row)
      pivot = std::abs(a[row * n + i]) > std::abs(a[pivot * n + i]) ? row : pivot;
    if (pivot != i) std::swap_ranges(a + i * n, a + (i + 1) * n, a + pivot * n);
    result *= pivot == i ? a[i * n + i] : -a[i * n + i];
    for (int64_t row = i + 1; row < n; ++row) {
      for (int64_t j = i + 1; j < n; ++j)
        a[row * n + j] -= a[row * n + i] / a[i * n + i] * a[i * n + j];
    }
  }
  return result;
}

}  // namespace

void add_linear_references(ReferenceKernels& kernels) {
  kernels["Det"] = [](const ReferenceCall& call) {
    std::vector<double> x = call.in(0).all();
    const int64_t n = call.op.shape(0).back();
    for (int64_t i = 0; i < call.out().count(); ++i)
      call.out().set(i, determinant(x.data() + i * n * n, n));
  };
  kernels["GroupedMatMul"] = run_grouped_product;
  kernels["MatMul"] = kernels["Gemm"] = [](const ReferenceCall& call) {
    with_wide_type(call.op.dtype(0), [&]<class T>(T) { multiply<T>(call); });
  };
}

}  // namespace opscope
