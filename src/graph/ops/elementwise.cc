#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

Shapes broadcast_all(const OpContext& op) {
  Shape result = op.shape(0);
  for (int i = 1; i < op.input_count(); ++i) result = broadcast_shapes(result, op.shape(i));
  return {result};
}

void define_unary(OpDefs& ops) {
  const auto add = [&](std::string_view name, DTypeSet types, const char* attrs = "",
                       const char* signature = "X:T -> Y:T") {
    ops.push_back({.name = std::string(name),
                   .signature = signature,
                   .types = types,
                   .attrs = attrs,
                   .shapes = same_shape,
                   .elementwise = true});
  };
  for (const std::string_view name : split("Abs Neg Sign Relu Erf", ' ')) add(name, kNumbers);
  for (const std::string_view name :
       split("Exp Log Sqrt Reciprocal Sin Cos Tanh Sigmoid Floor Ceil Round Softplus Softsign "
             "HardSwish Mish Tan Sinh Cosh Asin Acos Atan Asinh Acosh Atanh Expm1 Log1p",
             ' ')) {
    add(name, kFloats);
  }
  for (const char* name : {"Elu", "Celu", "Swish", "ThresholdedRelu"})
    add(name, kFloats, "alpha:float=1");
  add("LeakyRelu", kFloats, "alpha:float=0.01");
  add("HardSigmoid", kFloats, "alpha:float=0.2 beta:float=0.5");
  add("Selu", kFloats, "alpha:float=1.67326319 gamma:float=1.05070102");
  add("Shrink", kNumbers, "bias:float=0 lambd:float=0.5");
  add("BitwiseNot", kIntegers);
  add("Not", only(DType::kBool));
  add("IsNaN", kFloats, "", "X:T -> Y:bool");
  add("IsInf", kFloats, "detect_negative:int=1 detect_positive:int=1", "X:T -> Y:bool");
  add("Gelu", kFloats, "approximate:string=none");
  ops.back().shapes = [](const OpContext& op) {
    op.attrs().choice("approximate", {"none", "tanh"});
    return same_shape(op);
  };
  add("Clip", kNumbers, "min?:float max?:float", "input:T min?:T max?:T -> output:T");
  ops.back().shapes = [](const OpContext& op) {
    for (const int bound : {1, 2}) {
      if (op.has(bound)) op.expect_one_element(bound);
    }
    return same_shape(op);
  };
}

void define_broadcasting(OpDefs& ops) {
  const auto add = [&](std::string_view names, const char* signature, DTypeSet types,
                       const char* attrs = "") {
    for (const std::string_view name : split(names, ' ')) {
      ops.push_back({.name = std::string(name),
                     .signature = signature,
                     .types = types,
                     .attrs = attrs,
                     .shapes = broadcast_all,
                     .elementwise = true});
    }
  };
  add("Add Sub Mul Div", "A:T B:T -> C:T", kNumbers);
  add("Mod", "A:T B:T -> C:T", kNumbers, "fmod:int=0");
  add("Pow", "X:T Y:number -> Z:T", kNumbers);
  add("Max Min Sum", "data*:T -> result:T", kNumbers);
  add("BitwiseAnd BitwiseOr BitwiseXor", "A:T B:T -> C:T", kIntegers);
  add("BitShift", "X:T Y:T -> Z:T", kIntegers, "direction:string");
  add("And Or Xor", "A:T B:T -> C:T", only(DType::kBool));
  add("Equal", "A:T B:T -> C:bool", kAnyType);
  add("Less LessOrEqual Greater GreaterOrEqual", "A:T B:T -> C:bool", kNumbers);
  add("Where", "condition:bool X:T Y:T -> output:T", kAnyType);
  add("PRelu", "X:T slope:T -> Y:T", kNumbers);
}

Parts mean(Composite& c) {
  Part sum = c.in(0);
  for (int i = 1; i < c.op.input_count(); ++i) sum = c("Add", {sum, c.in(i)});
  return {c.with("Div", sum, c.op.input_count())};
}

DTypes bit_cast_dtypes(const TypeContext& op) {
  const DType to = op.attrs.dtype("to");
  if (size_of(to) == size_of(op.dtype(0))) return {to};
  throw invalid("attribute 'to': expected a dtype as wide as {}, found {}", op.dtype(0), to);
}

constexpr const char* kFloat8Attrs = "saturate:int=1 round_mode:string=up";

}  // namespace

Shapes same_shape(const OpContext& op) { return Shapes(op.output_count, op.shape(0)); }

void expect_broadcasts_to(const OpContext& op, int input, const Shape& target) {
  if (broadcast_shapes(target, op.shape(input)) != target) {
    throw invalid("input '{}' has shape {}; expected one that broadcasts to {}",
                  op.node->inputs[input], op.shape(input), target);
  }
}

void define_elementwise_ops(OpDefs& ops) {
  define_unary(ops);
  define_broadcasting(ops);
  adder(ops, kFloats)("Mean", "data*:T -> mean:T", "", mean);
  adder(ops, kAnyType)("BitCast", "input:any -> output:any", "to:dtype", same_shape).dtypes =
      bit_cast_dtypes;
  ops.push_back({
      .name = "Cast",
      .signature = "input:any -> output:any",
      .attrs = std::string("to:dtype ") + kFloat8Attrs,
      .shapes = same_shape,
      .dtypes = [](const TypeContext& op) { return DTypes{op.attrs.dtype("to")}; },
      .view = reshaped_view,
      .is_view = [](const OpContext& op) { return op.attrs().dtype("to") == op.dtype(0); },
      .flops = no_flops,
      .elementwise = true,
  });
  ops.push_back({
      .name = "CastLike",
      .signature = "input:any target_type:T -> output:T",
      .attrs = kFloat8Attrs,
      .shapes = same_shape,
      .view = reshaped_view,
      .is_view = [](const OpContext& op) { return op.dtype(1) == op.dtype(0); },
      .flops = no_flops,
  });
}

}  // namespace opscope
