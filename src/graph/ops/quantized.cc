// Quantizing, and products of quantized tensors. Those sum exactly, in 32 bits.
#include "graph/ops/quantized.h"

#include <cmath>

#include "graph/composite.h"
#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

Shapes quantize_shapes(const OpContext& op) {
  quantized_axis(op);
  division_dtype(op);
  return same_shape(op);
}

DType stated_dtype(const TypeContext& op, DType otherwise) {
  return op.attrs.integer("output_dtype") == 0 ? otherwise : op.attrs.dtype("output_dtype");
}

DTypes quantize_dtypes(const TypeContext& op) {
  const DType dtype = op.dtype(2, stated_dtype(op, DType::kUInt8));
  if (!(only(dtype) & (kQuantized | kSmallTypes)) || stated_dtype(op, dtype) != dtype)
    throw invalid(
        "expected one dtype, float8 or an integer of up to 32 bits, for the output, found {}",
        stated_dtype(op, dtype));
  return {dtype};
}

Parts quantize_dynamically(Composite& c) {
  const Part x = c.in(0);
  const Part low = c.with("Min", c("ReduceMin", {x}, {{"keepdims", 0}}), 0);
  const Part high = c.with("Max", c("ReduceMax", {x}, {{"keepdims", 0}}), 0);
  const Part scale = c("Where", {c("Equal", {low, high}), c.scalar(1, x.dtype),
                                 c.with("Div", c("Sub", {high, low}), 255)});
  const Part zero = c("QuantizeLinear", {c("Neg", {low}), scale});
  return {c("QuantizeLinear", {x, scale, zero}), scale, zero};
}

/// In a type that holds every sum.
Part centred(Composite& c, int input, int zero, int axis, DType wide) {
  const Part x = c.in(input);
  if (c.op.has(zero) && c.op.dtype(zero) != x.dtype)
    throw invalid("zero point '{}' is {}; expected {}", c.op.node->inputs[zero], c.op.dtype(zero),
                  x.dtype);
  Part result = c.maybe("Sub", c.cast(x, wide), c.cast(c.along(c.in(zero), axis, x.rank()), wide));
  if (result.shape != x.shape)
    throw invalid("zero point '{}' has shape {}; expected one that fits {}",
                  c.op.node->inputs[zero], c.op.shape(zero), x.shape);
  return result;
}

Part integer_conv(Composite& c, int w, int x_zero, int w_zero) {
  if (c.op.has(x_zero)) c.op.expect_one_element(x_zero);
  const Part sums =
      c("Conv",
        {centred(c, 0, x_zero, 0, DType::kFloat64), centred(c, w, w_zero, 0, DType::kFloat64)},
        c.attrs().all());
  return c.cast(sums, DType::kInt32);
}

Part integer_matmul(Composite& c, int b, int a_zero, int b_zero) {
  return c("MatMul",
           {centred(c, 0, a_zero, -2, DType::kInt32), centred(c, b, b_zero, -1, DType::kInt32)});
}

/// By the scales of QLinearConv or QLinearMatMul, whose vectors lie along these axes.
Parts requantized(Composite& c, const Part& sums, int x_axis, int w_axis) {
  for (const int input : {6, 7}) c.op.expect_one_element(input);
  const Part both =
      c("Mul", {c.along(c.in(1), x_axis, sums.rank()), c.along(c.in(4), w_axis, sums.rank())});
  const Part factor = c("Div", {both, c.reshape(c.in(6), {})});
  const Part scaled = c("Mul", {c.cast(sums, factor.dtype), factor});
  if (scaled.shape != sums.shape)
    throw invalid("expected scales that fit {}, found {}", sums.shape, factor.shape);
  return {c("QuantizeLinear", {scaled, c.scalar(1, scaled.dtype), c.in(7)})};
}

Parts linear_conv(Composite& c) {
  c.op.expect_one_element(1);
  const Part sums = integer_conv(c, 3, 2, 5);
  if (c.op.has(8)) c.op.expect_shape(8, {sums.size(1)});
  return requantized(c, c.maybe("Add", sums, c.along(c.in(8), 1, sums.rank())), 0, 1);
}

}  // namespace

QuantizedAxis quantized_axis(const OpContext& op) {
  const int64_t block = op.attrs().integer("block_size");
  if (block < 0) throw invalid("attribute 'block_size': expected 0 or more, found {}", block);
  if (element_count(op.shape(1)) == 1 && block == 0) {
    if (op.has(2)) op.expect_one_element(2);
    return {};
  }
  const int axis = op.axis();
  const AxisSplit split = split_at(op.shape(0), axis);
  Shape expected{split.size};
  if (block > 0) {
    expected = op.shape(0);
    expected[axis] = ceil_div(split.size, block);
  }
  op.expect_shape(1, expected);
  if (op.has(2)) op.expect_shape(2, expected);
  return {split.size, split.inner, block};
}

DType division_dtype(const OpContext& op) {
  const DType dtype = op.attrs().is_set("precision") ? op.attrs().dtype("precision") : op.dtype(1);
  if (!is_float(dtype)) return DType::kFloat64;
  // Before opset 23 the spec does not say, and ONNX Runtime divides 16-bit floats in float32.
  return is_half(dtype) && op.opset < 23 ? DType::kFloat32 : dtype;
}

std::pair<double, double> integer_range(DType dtype) {
  const double values = is_nibble(dtype) ? 16 : std::ldexp(1, 8 * static_cast<int>(size_of(dtype)));
  return is_signed(dtype) ? std::pair(-values / 2, values / 2 - 1) : std::pair(0.0, values - 1);
}

void define_quantized_ops(OpDefs& ops) {
  const auto add = adder(ops, kQuantized | kSmallTypes);
  const std::string scaling = "axis:int=1 block_size:int=0 output_dtype:int=0";
  add("QuantizeLinear", "x:number y_scale:number y_zero_point?:T -> y:any",
      scaling + " saturate:int=1 precision:int=0", quantize_shapes)
      .dtypes = quantize_dtypes;
  add("DequantizeLinear", "x:T x_scale:float x_zero_point?:T -> y:any", scaling, quantize_shapes)
      .dtypes = [](const TypeContext& op) { return DTypes{stated_dtype(op, op.dtype(1))}; };
  for (const std::size_t index : {ops.size() - 2, ops.size() - 1}) {
    ops.push_back(ops[index]);
    ops.back().domain = kMicrosoftDomain;
  }
  add("DynamicQuantizeLinear", "x:float32 -> y:uint8 y_scale?:float32 y_zero_point?:uint8", "",
      quantize_dynamically);

  const auto product = adder(ops, kBytes);
  product("ConvInteger", "x:byte w:byte x_zero_point?:byte w_zero_point?:byte -> y:int32",
          kConvAttrs, [](Composite& c) { return Parts{integer_conv(c, 1, 2, 3)}; });
  product("MatMulInteger", "A:byte B:byte a_zero_point?:byte b_zero_point?:byte -> Y:int32", "",
          [](Composite& c) { return Parts{integer_matmul(c, 1, 2, 3)}; });
  const std::string operands =
      "x:byte x_scale:float x_zero_point:byte w:byte w_scale:float w_zero_point:byte y_scale:float "
      "y_zero_point:T";
  product("QLinearConv", operands + " B?:int32 -> y:T", kConvAttrs, linear_conv);
  product("QLinearMatMul", operands + " -> y:T", "",
          [](Composite& c) { return requantized(c, integer_matmul(c, 3, 2, 5), -2, -1); });
}

}  // namespace opscope
