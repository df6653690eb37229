// The few ops that those of .tflite files need besides ONNX's. No file has them.
#include "graph/ops/quantized.h"
#include "graph/ops/tflite/parts.h"

namespace opscope::tflite {
namespace {

constexpr const char* kRescaleAttrs = "to:dtype zero_point:int low:int high:int ";

Shapes rescale_shapes(const OpContext& op) {
  expect_broadcasts_to(op, 1, op.shape(0));
  if (op.has(2)) op.expect_shape(2, op.shape(1));
  if (op.dtype(1) != (op.has(2) ? DType::kInt32 : DType::kFloat64) ||
      (op.has(2) && is_float(op.dtype(0))))
    throw invalid("expected factors of float64, or integers with multipliers and shifts of int32");
  const Rescale all = Rescale::to(op.attrs().dtype("to"));
  const int64_t low = op.attrs().integer("low");
  const int64_t high = op.attrs().integer("high");
  const int64_t zero = op.attrs().integer("zero_point");
  if (std::min(low, zero) < all.low || low > high || std::max(high, zero) > all.high)
    throw invalid("expected bounds and a zero point of {}, found {} to {} and {}", all.dtype, low,
                  high, zero);
  return same_shape(op);
}

Shapes look_up_shapes(const OpContext& op) {
  op.expect_shape(1, {int64_t{1} << (8 * size_of(op.dtype(0)))});
  return same_shape(op);
}

Shapes blend_shapes(const OpContext& op) {
  op.expect_rank(0, 4, 4);
  const Ints size = op.attrs().integers("size");
  if (size.size() != 2 || std::min({size[0], size[1], op.shape(0)[1], op.shape(0)[2]}) < 1 ||
      std::max({size[0], size[1], op.shape(0)[1], op.shape(0)[2]}) > 1 << 20)
    throw invalid("expected a height and a width from 1 to 2^20, found {} for {}", size,
                  op.shape(0));
  return {{op.shape(0)[0], size[0], size[1], op.shape(0)[3]}};
}

Shapes bits_shapes(const OpContext& op) {
  const auto from = static_cast<int64_t>(size_of(op.dtype(0)));
  const auto to = static_cast<int64_t>(size_of(op.attrs().dtype("to")));
  Shape shape = op.shape(0);
  if (from > to) shape.push_back(from / to);
  if (from < to && (shape.empty() || shape.back() != to / from))
    throw invalid("expected a last axis of {}, found the shape {}", to / from, shape);
  if (from < to) shape.pop_back();
  if (op.attrs().dtype("to") == DType::kBool)
    throw invalid("expected a type of numbers, found bool");
  return {shape};
}

/// The sums, whose channels are along `axis`, with their bias and rescaled.
Parts rescaled(Composite& c, const Part& sums, int axis) {
  const auto along = [&](int input) { return c.along(c.in(input), axis, sums.rank()); };
  Attributes last;
  for (const char* name : {"to", "zero_point", "low", "high"})
    last.set(name, *c.op.node->attrs.find(name));
  return {c("tflite.rescale", {c.maybe("Add", sums, along(4)), along(5), along(6)}, last)};
}

}  // namespace

void define_stages(OpDefs& ops) {
  const auto add = adder(ops, kBytes | only(DType::kInt16), kTfliteDomain);
  const auto stated = [](const TypeContext& op) { return DTypes{op.attrs.dtype("to")}; };

  // With shifts, the factors are fixed-point multipliers. Without, the product is rounded away from
  // 0.
  add("rescale", "x:number factors:number shifts?:int32 -> y:any", kRescaleAttrs, rescale_shapes)
      .dtypes = stated;
  const char* product =
      "x:byte w:byte x_zero_point:byte w_zero_point:byte bias?:int32 factors:number shifts?:int32 "
      "-> y:any";
  add("rescaled_conv", product, std::string(kRescaleAttrs) + kConvAttrs, [](Composite& c) {
    return rescaled(c,
                    c("ConvInteger", {c.in(0), c.in(1), c.in(2), c.in(3)},
                      c.attrs().all_but({"to", "zero_point", "low", "high"})),
                    1);
  }).dtypes = stated;
  add("rescaled_matmul", product, kRescaleAttrs, [](Composite& c) {
    return rescaled(c, c("MatMulInteger", {c.in(0), c.in(1), c.in(2), c.in(3)}), -1);
  }).dtypes = stated;

  // The table goes by the levels' bits.
  add("look_up", "x:T table:any -> y:any", "", look_up_shapes).dtypes = [](const TypeContext& op) {
    return DTypes{op.dtype(1)};
  };
  add("blend", "x:T -> y:T", "size:ints align_corners:int half_pixel_centers:int", blend_shapes);

  const auto by_rows = [](const OpContext& op) {
    op.expect_rank(0, 1);
    return same_shape(op);
  };
  // Each row over its length, in 128ths. The factor of 128 goes to the levels, or to the
  // multiplier.
  add("unit_rows", "x:int32 -> y:int32", "raises_first:int", by_rows);
  // Each row less its mean, over its deviation, in 1024ths. A flat one has the stated variance.
  add("standard_rows", "x:int16 -> y:int32", "flat_variance:int", by_rows);

  // The same bytes as another type, whose size is made up for by the last axis.
  add("bits", "x:any -> y:any", "to:dtype", bits_shapes).dtypes = stated;
}

}  // namespace opscope::tflite
