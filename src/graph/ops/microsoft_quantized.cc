// The ops of the domain com.microsoft that ONNX Runtime's quantizer writes.
#include "graph/ops/microsoft.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

/// An input whose scale and zero point follow it. It has one of each, unless there is an `axis`.
Part dequantized(Composite& c, int input, std::optional<int> axis = std::nullopt) {
  if (!axis) c.op.expect_one_element(input + 1);
  return c("DequantizeLinear", {c.in(input), c.in(input + 1), c.in(input + 2)},
           {{"axis", axis.value_or(0)}});
}

/// `like` is the input whose dtype it has, should there be no zero point.
Parts quantized(Composite& c, const Part& y, int scale, int like = 0) {
  c.op.expect_one_element(scale);
  const Part zero = c.op.has(scale + 1) ? c.in(scale + 1) : c.scalar(0, c.op.dtype(like));
  return {c("QuantizeLinear", {y, c.in(scale), zero})};
}

/// Unlike AveragePool's, its `count_include_pad` also counts what `ceil_mode` lets a window hang
/// over, so that becomes padding.
Attributes pool_attributes(const OpContext& op, const Part& x) {
  if (!op.attrs().is_set("count_include_pad") || !op.attrs().flag("ceil_mode"))
    return op.attrs().all_but({"channels_last"});
  const Window w = pool_window({op.node, op.opset, 1, {x}, op.definition});
  Ints pads = w.pads_begin;
  for (int axis = 0; axis < w.rank(); ++axis) {
    const int64_t reach = (w.output[axis] - 1) * w.strides[axis] + w.kernel[axis];
    pads.push_back(std::max<int64_t>(reach - w.input[axis] - w.pads_begin[axis], 0));
  }
  return {
      {"kernel_shape", w.kernel}, {"strides", w.strides}, {"pads", pads}, {"count_include_pad", 1}};
}

Parts pool(Composite& c, const std::string& op) {
  c.op.expect_rank(0, 3);
  const auto apply = [&](const Part& x) { return c(op, {x}, pool_attributes(c.op, x)); };
  const Part x = dequantized(c, 0);
  return quantized(c,
                   c.attrs().flag("channels_last")
                       ? to_channels_last(c, apply(to_channels_first(c, x)))
                       : apply(x),
                   3);
}

/// Its filters lie as Conv's do, wherever the channels are.
Parts linear_conv_either_way(Composite& c) {
  const bool last = c.attrs().flag("channels_last");
  Parts inputs;
  inputs.reserve(c.op.input_count());
  for (int i = 0; i < c.op.input_count(); ++i) inputs.push_back(c.in(i));
  if (last) inputs[0] = to_channels_first(c, inputs[0]);
  const Part y = c("QLinearConv", inputs, c.attrs().all_but({"channels_last"}));
  return {last ? to_channels_last(c, y) : y};
}

Parts softmax(Composite& c) {
  const Part x = dequantized(c, 0);
  const int axis = c.op.axis();
  if (c.attrs().integer("opset") >= 13) return quantized(c, c("Softmax", {x}, {{"axis", axis}}), 3);
  return quantized(c, c.reshape(c("Softmax", {c("Flatten", {x}, {{"axis", axis}})}), x.shape), 3);
}

Parts concat(Composite& c) {
  if (c.op.input_count() % 3 != 2)
    throw invalid("expected a scale and a zero point, then three inputs for each tensor");
  Parts parts;
  for (int i = 2; i < c.op.input_count(); i += 3) parts.push_back(dequantized(c, i));
  return quantized(c, c("Concat", parts, c.attrs().all()), 0, 2);
}

Parts gemm(Composite& c) {
  Part bias;
  if (c.op.has(6)) {
    const Part scale = c.with("Mul", c("Mul", {c.in(1), c.in(4)}), c.attrs().real("alpha"));
    bias = c("Mul", {c.cast(c.in(6), DType::kFloat32), scale});
  }
  const Part y =
      c("Gemm", {dequantized(c, 0), dequantized(c, 3, c.attrs().flag("transB") ? 0 : 1), bias},
        c.attrs().all());
  return c.op.has(7) ? quantized(c, y, 7) : Parts{y};
}

}  // namespace

Part scaled_integer_matmul(Composite& c, const Parts& a, const Parts& b) {
  const Part sums = c("MatMulInteger", {a[0], b[0], a[2], b[2]});
  return c("Mul", {c.cast(sums, DType::kFloat32), c.cast(c("Mul", {a[1], b[1]}), DType::kFloat32)});
}

void define_microsoft_quantized_ops(OpDefs& ops) {
  const auto add = adder(ops, kBytes, kMicrosoftDomain);
  const auto operand = [](const char* name) {
    return strf("{0}:T {0}_scale:float32 {0}_zero_point?:T ", name);
  };
  const std::string result = "Y_scale:float32 Y_zero_point?:T -> Y:T";
  const std::string one = operand("X") + result;
  for (const std::string op : {"Add", "Mul"}) {
    add("QLinear" + op, operand("A") + operand("B") + result, "", [op](Composite& c) {
      return quantized(c, c(op, {dequantized(c, 0), dequantized(c, 3)}), 6);
    });
  }
  for (const std::string op : {"Sigmoid", "LeakyRelu"}) {
    add("QLinear" + op, one, op == "Sigmoid" ? "" : "alpha:float=0.01", [op](Composite& c) {
      return quantized(c, c(op, {dequantized(c, 0)}, c.attrs().all()), 3);
    });
  }
  add("QLinearGlobalAveragePool", one, "channels_last:int=0",
      [](Composite& c) { return pool(c, "GlobalAveragePool"); });
  add("QLinearAveragePool", one,
      "kernel_shape:ints auto_pad:string=NOTSET ceil_mode:int=0 channels_last:int=0 "
      "count_include_pad:int=0 "
      "pads?:ints strides?:ints",
      [](Composite& c) { return pool(c, "AveragePool"); });
  add("QLinearConv",
      "x:byte x_scale:float32 x_zero_point:byte w:byte w_scale:float32 w_zero_point:byte "
      "y_scale:float32 y_zero_point:T B?:int32 -> y:T",
      strf("{} channels_last:int=0", kConvAttrs), linear_conv_either_way);
  add("QLinearSoftmax", one, "axis:int=-1 opset:int", softmax);
  add("QLinearWhere", "condition:bool " + operand("A") + operand("B") + result, "",
      [](Composite& c) {
        return quantized(c, c("Where", {c.in(0), dequantized(c, 1), dequantized(c, 4)}), 7);
      });
  add("QLinearConcat", "Y_scale:float32 Y_zero_point:T inputs*:any -> Y:T", "axis:int", concat);
  add("QGemm",
      "A:byte a_scale:float32 a_zero_point:byte B:byte b_scale:float32 b_zero_point:byte C?:int32 "
      "y_scale?:float32 y_zero_point?:byte -> Y:any",
      "alpha:float=1 transA:int=0 transB:int=0", gemm)
      .dtypes = [](const TypeContext& op) {
    return DTypes{op.has(7) ? op.dtype(8, op.dtype(0)) : DType::kFloat32};
  };
  adder(ops, kFloats, kMicrosoftDomain)(
      "MatMulIntegerToFloat",
      "A:byte B:byte a_scale:T b_scale:T a_zero_point?:byte b_zero_point?:byte bias?:T -> Y:T", "",
      [](Composite& c) -> Parts {
        const Part y =
            scaled_integer_matmul(c, {c.in(0), c.in(2), c.in(4)}, {c.in(1), c.in(3), c.in(5)});
        return {c.maybe("Add", y, c.cast(c.in(6), y.dtype))};
      });
  add("DynamicQuantizeMatMul",
      "A:float32 B:T b_scale:float32 b_zero_point?:T bias?:float32 -> Y:float32", "",
      [](Composite& c) -> Parts {
        const Part y = scaled_integer_matmul(c, c.several(3, "DynamicQuantizeLinear", {c.in(0)}),
                                             {c.in(1), c.in(2), c.in(3)});
        return {c.maybe("Add", y, c.in(4))};
      });
}

}  // namespace opscope
