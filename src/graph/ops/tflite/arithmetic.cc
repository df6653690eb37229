// Functions of two tensors or more, which broadcast.
#include <numbers>

#include "graph/ops/tflite/parts.h"

namespace opscope::tflite {
namespace {

Part broadcast(Composite& c, int input) {
  const Shape shape = broadcast_shapes(c.op.shape(0), c.op.shape(1));
  return c.op.shape(input) == shape ? c.in(input) : c("Expand", {c.in(input), c.ints(shape)});
}

/// An input's levels less its zero point, as int32, raised by `bits` and scaled.
Part on_common_scale(Composite& c, int input, int bits, double ratio) {
  const Multiplier scale = Multiplier::nearest(ratio);
  const int64_t zero = Quantized::input(c.op, input).zero;
  return tabulated(c, c.in(input), DType::kInt32, [&](int64_t level) {
    return scale.saturating_times((level - zero) * (int64_t{1} << bits));
  });
}

Part steps_of(Composite& c, int input) {
  return c.with("Sub", c.cast(c.in(input), DType::kInt32),
                static_cast<double>(Quantized::input(c.op, input).zero));
}

Attributes pair_attributes(const OpContext& op, double ratio) {
  const Rescale last = Rescale::to_output(op).by({ratio});
  return {{"input_offsets", Ints{-Quantized::input(op, 0).zero, -Quantized::input(op, 1).zero}},
          {"output_offset", last.zero},
          {"activation_min", last.low},
          {"activation_max", last.high},
          {"multiplier", last.multipliers[0].value},
          {"shift", last.multipliers[0].shift}};
}

bool is_power_of_two(float scale) {
  return std::abs(std::log2(scale) - std::round(std::log2(scale))) < 1e-3;
}

/// Both are first brought to one scale, with bits to spare.
Parts add_or_subtract(Composite& c) {
  const bool squares = is_op(c, "SQUARED_DIFFERENCE");
  const char* op = is_op(c, "ADD") ? "Add" : "Sub";
  const std::array x{Quantized::input(c.op, 0), Quantized::input(c.op, 1)};
  if (!x[0]) {
    const Part y = c(op, {c.in(0), c.in(1)});
    return {activated(c, squares ? c("Mul", {y, y}) : y)};
  }
  const Rescale last = Rescale::to_output(c.op);
  const float y = Quantized::output(c.op).scale;
  if (x[0].dtype == DType::kInt16 && !squares && c.attrs().flag("pot_scale") &&
      std::ranges::all_of(std::array{x[0].scale, x[1].scale, y}, is_power_of_two)) {
    const auto shifted = [&](int i) {
      return Rescale::to(DType::kInt32)
          .by({std::exp2(std::round(std::log2(x[i].scale / y)))}, true)(c, c.in(i));
    };
    return {last(c, c(op, {shifted(0), shifted(1)}))};
  }
  const int bits = squares ? 7 : x[0].dtype == DType::kInt16 ? 15 : 20;
  const double common = 2 * std::max(x[0].scale, x[1].scale);
  const double ratio =
      squares ? std::ldexp(common * common / y, -2 * bits) : std::ldexp(common / y, -bits);
  if (is_op(c, "ADD")) {
    const std::array each{Multiplier::nearest(x[0].scale / common),
                          Multiplier::nearest(x[1].scale / common)};
    Attributes attributes = pair_attributes(c.op, ratio);
    attributes.set("input_multipliers", Ints{each[0].value, each[1].value});
    attributes.set("input_shifts", Ints{each[0].shift, each[1].shift});
    attributes.set("left_shift", bits);
    return {c("opscope.quantized_add", {broadcast(c, 0), broadcast(c, 1)}, attributes)};
  }
  const Part gap = c("Sub", {on_common_scale(c, 0, bits, x[0].scale / common),
                             on_common_scale(c, 1, bits, x[1].scale / common)});
  return {last.by({ratio})(c, squares ? c("Mul", {gap, gap}) : gap)};
}

Parts multiply(Composite& c) {
  const Quantized a = Quantized::input(c.op, 0);
  if (!a) return {activated(c, c("Mul", {c.in(0), c.in(1)}))};
  const Quantized y = Quantized::output(c.op);
  const double ratio = double{a.scale} * Quantized::input(c.op, 1).scale / y.scale;
  if (y.dtype != a.dtype) {  // From 16 bits to 8, as Q15 by Q15 to Q7 whatever the scales are.
    Rescale last = Rescale::to_output(c.op);
    last.multipliers = {{1 << 16, -8}};
    return {last(c, c("Mul", {steps_of(c, 0), steps_of(c, 1)}))};
  }
  return {
      c("opscope.quantized_mul", {broadcast(c, 0), broadcast(c, 1)}, pair_attributes(c.op, ratio))};
}

Parts parametric_relu(Composite& c) {
  const Quantized x = Quantized::input(c.op, 0);
  if (!x) return {c("PRelu", {broadcast(c, 0), c.in(1)})};
  const Rescale last = Rescale::to_output(c.op);
  const float y = Quantized::output(c.op).scale;
  const Part steps = steps_of(c, 0);
  const Part below = c("Mul", {steps, steps_of(c, 1)});
  return {c("Where", {c.with("Less", steps, 0),
                      last.by({double{x.scale} * Quantized::input(c.op, 1).scale / y})(c, below),
                      last.by({double{x.scale} / y})(c, steps)})};
}

Part compared(Composite& c, const char* op) {
  const auto operand = [&](int input) {
    const Quantized x = Quantized::input(c.op, input);
    return x && size_of(x.dtype) == 1 ? on_common_scale(c, input, 8, x.scale) : c.in(input);
  };
  return c(op, {operand(0), operand(1)});
}

/// The remainder has the divisor's sign.
Part floored_remainder(Composite& c) {
  const Part a = c.in(0);
  const Part b = c.in(1);
  if (!is_float(a.dtype)) return c("Mod", {a, b});
  const Part rest = c("Mod", {a, b}, {{"fmod", 1}});
  return c("Where",
           {c.with("Less", c("Mul", {c("Sign", {rest}), b}), 0), c("Add", {rest, b}), rest});
}

}  // namespace

void define_arithmetic(const Definer& define) {
  define("ADD SUB SQUARED_DIFFERENCE", "a b", add_or_subtract);
  define("MUL", "a b", multiply);
  define("PRELU", "x alpha", parametric_relu);
  define("DIV", "a b", [](Composite& c) -> Parts {
    return {quantized(c, activated(c, c("Div", {dequantized(c, 0), dequantized(c, 1)})))};
  });
  using Names = std::pair<const char*, const char*>;
  for (const Names& names : {Names{"MAXIMUM", "Max"},
                             {"MINIMUM", "Min"},
                             {"POW", "Pow"},
                             {"LOGICAL_AND", "And"},
                             {"LOGICAL_OR", "Or"}})
    define(names.first, "a b",
           [names](Composite& c) -> Parts { return {c(names.second, {c.in(0), c.in(1)})}; });
  for (const Names& names : {Names{"EQUAL", "Equal"},
                             {"LESS", "Less"},
                             {"LESS_EQUAL", "LessOrEqual"},
                             {"GREATER", "Greater"},
                             {"GREATER_EQUAL", "GreaterOrEqual"}})
    define(names.first, "a b",
           [names](Composite& c) -> Parts { return {compared(c, names.second)}; });
  define("ATAN2", "y x", [](Composite& c) -> Parts {
    const Part y = c.in(0);
    const Part x = c.in(1);
    const Part angle = c("Where", {c.with("Equal", y, 0), y, c("Atan", {c("Div", {y, x})})});
    const Part turn = c("Where", {c.with("Less", y, 0), c.scalar(-std::numbers::pi, y.dtype),
                                  c.scalar(std::numbers::pi, y.dtype)});
    return {c("Where", {c.with("Less", x, 0), c("Add", {angle, turn}), angle})};
  });
  define("NOT_EQUAL", "a b",
         [](Composite& c) -> Parts { return {c("Not", {compared(c, "Equal")})}; });
  define("FLOOR_MOD", "a b", [](Composite& c) -> Parts { return {floored_remainder(c)}; });
  define("FLOOR_DIV", "a b", [](Composite& c) -> Parts {
    if (is_float(c.op.dtype(0))) return {c("Floor", {c("Div", {c.in(0), c.in(1)})})};
    return {c("Div", {c("Sub", {c.in(0), floored_remainder(c)}), c.in(1)})};
  });
  define("ADD_N", "x*", [](Composite& c) -> Parts {
    Part sum = c.in(0);
    for (int i = 1; i < c.op.input_count(); ++i) sum = c("Add", {sum, c.in(i)});
    return {sum};
  });
  define("SELECT SELECT_V2", "condition a b", [](Composite& c) -> Parts {
    const bool by_rows = is_op(c, "SELECT") && c.op.rank(1) > 1;
    return {c("Where", {by_rows ? c.along(c.in(0), 0, c.op.rank(1)) : c.in(0), c.in(1), c.in(2)})};
  });
}

}  // namespace opscope::tflite
