// Matrix products.
#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

/// An input's sizes or strides with at least two axes, the last two being the matrix's. `filler`
/// goes to the axis that a vector lacks.
Ints as_matrix(const OpContext& op, int input, Ints values, int64_t filler) {
  if (values.size() == 1) {
    values.insert(input == 0 ? values.begin() : values.end(), filler);
  } else if (op.attrs().is_set(input == 0 ? "transA" : "transB")) {
    std::swap(values.back(), values[values.size() - 2]);
  }
  return values;
}

int64_t product_flops(const OpContext& op, const Shapes& outputs) {
  return 2 * matmul_geometry(op).k * element_count(outputs[0]);
}

Shapes matmul_shapes(const OpContext& op) { return {matmul_geometry(op).output}; }

Shapes gemm_shapes(const OpContext& op) {
  const bool batched = op.opset >= 29;
  op.expect_rank(0, batched ? 1 : 2, batched ? OpContext::kAnyRank : 2);
  op.expect_rank(1, 2, 2);
  Shape output = matmul_geometry(op).output;
  if (op.has(2)) expect_broadcasts_to(op, 2, output);
  return {output};
}

Shapes grouped_product_shapes(const OpContext& op) {
  op.expect_rank(0, 2, 2);
  op.expect_rank(1, 3, 3);
  op.expect_rank(2, 2, 2);
  const MatMulGeometry g = matmul_geometry(op);
  const int64_t choices = op.shape(2)[1];
  op.expect_shape(2, {g.m, choices});
  if (op.has(3)) op.expect_shape(3, {g.batch[0], g.n});
  return {{g.m, choices, g.n}};
}

}  // namespace

void expect_square_matrices(const OpContext& op) {
  op.expect_rank(0, 2);
  Shape shape = op.shape(0);
  shape.back() = shape[shape.size() - 2];
  op.expect_shape(0, shape);
}

MatMulGeometry matmul_geometry(const OpContext& op) {
  op.expect_rank(0, 1);
  op.expect_rank(1, 1);
  Shape a = as_matrix(op, 0, op.shape(0), 1);
  Shape b = as_matrix(op, 1, op.shape(1), 1);
  MatMulGeometry geometry;
  geometry.m = a[a.size() - 2];
  geometry.k = a.back();
  geometry.n = b.back();
  if (b[b.size() - 2] != geometry.k) {
    throw invalid("the inner sizes differ: expected {} in '{}', found {}", geometry.k,
                  op.node->inputs[1], b[b.size() - 2]);
  }
  a.resize(a.size() - 2);
  b.resize(b.size() - 2);
  geometry.batch = broadcast_shapes(a, b);
  geometry.output = geometry.batch;
  if (op.rank(0) > 1) geometry.output.push_back(geometry.m);
  if (op.rank(1) > 1) geometry.output.push_back(geometry.n);
  geometry.alpha = op.attrs().real_or("alpha", geometry.alpha);
  geometry.beta = op.attrs().real_or("beta", geometry.beta);
  return geometry;
}

Strides MatMulGeometry::matrix_strides(const OpContext& op, int input,
                                       const Strides& strides) const {
  Shape target = batch;
  target.insert(target.end(), {input == 0 ? m : k, input == 0 ? k : n});
  return broadcast_strides(as_matrix(op, input, op.shape(input), 1),
                           as_matrix(op, input, strides, 0), target);
}

void define_linear_ops(OpDefs& ops) {
  adder(ops, kFloats)("Det", "X:T -> Y:T", "", [](const OpContext& op) {
    expect_square_matrices(op);
    return Shapes{Shape(op.shape(0).begin(), op.shape(0).end() - 2)};
  });
  const auto add = adder(ops, kNumbers);
  add("MatMul", "A:T B:T -> Y:T", "", matmul_shapes).flops = product_flops;
  adder(ops, kFloats)("GroupedMatMul", "input:T weights:T group_indices:index bias?:T -> output:T",
                      "transB:int=0", grouped_product_shapes)
      .flops = product_flops;
  add("Gemm", "A:T B:T C?:T -> Y:T", "alpha:float=1 beta:float=1 transA:int=0 transB:int=0",
      gemm_shapes)
      .flops = product_flops;
}

}  // namespace opscope
