#include "kernels/matmul_batch.h"

#include <algorithm>

namespace opscope {

MatMulBatch::MatMulBatch(const KernelRequest& request, const Strides& a_strides,
                         const Strides& b_strides)
    : geometry(matmul_geometry(request)),
      a(geometry.matrix_strides(request, 0, a_strides)),
      b(geometry.matrix_strides(request, 1, b_strides)) {
  if (geometry.batch.empty() || !shares_b()) return;
  Shape shape = geometry.batch;
  shape.insert(shape.end(), {geometry.m, geometry.k});
  const int64_t rows = element_count(geometry.batch) * geometry.m;
  if (std::optional<Strides> tall = reshape_strides(shape, a, {rows, geometry.k})) {
    a = std::move(*tall);
    b.erase(b.begin(), b.end() - 2);
    geometry.batch.clear();
    geometry.m = rows;
  }
}

bool MatMulBatch::shares_b() const {
  return std::all_of(b.begin(), b.end() - 2, [](int64_t stride) { return stride == 0; });
}

bool has_plain_bias(const KernelRequest& request) {
  if (!request.has(fused::kBias)) return true;
  const MatMulGeometry g = matmul_geometry(request);
  const Shape& c = request.shape(fused::kBias);
  return g.beta == 1 && element_count(c) == g.n && (c.empty() || c.back() == g.n);
}

}  // namespace opscope
