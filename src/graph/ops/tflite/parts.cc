#include "graph/ops/tflite/parts.h"

#include "graph/ops/quantized.h"
#include "graph/ops/tflite/builtins.h"
#include "runtime/elements.h"

namespace opscope::tflite {
namespace {

Quantized checked(DType dtype, double scale, int64_t zero) {
  if (is_float(dtype) || dtype == DType::kBool || scale == 0) return {dtype};
  const std::pair<int64_t, int64_t> range =
      integer_range(size_of(dtype) > 2 ? DType::kInt32 : dtype);
  if (!(scale > 0 && std::isfinite(scale)) || zero < range.first || zero > range.second) {
    throw invalid("expected a scale above 0 and a zero point that is an {}, found {} and {}", dtype,
                  scale, zero);
  }
  return {dtype, static_cast<float>(scale), zero};
}

/// The range that the fused activation lets through.
std::pair<float, float> activation_range(const OpContext& op) {
  switch (const int64_t code = op.attrs().integer_or("activation", 0)) {
    case 0: return {-INFINITY, INFINITY};
    case 1: return {0, INFINITY};
    case 2: return {-1, 1};
    case 3: return {0, 6};
    default: throw unsupported("expected a fused activation from 0 to 3, found {}", code);
  }
}

std::string attributes_of(std::string_view op) {
  std::string text =
      "to:dtype input_scales?:floats input_zero_points?:ints output_scale:float=0 "
      "output_zero_point:int=0 weight_scales?:floats weight_axis:int=0 hidden_scale:float=0 "
      "hidden_zero_point:int=0 gate_scales?:floats";
  for (const Option& option : options_of(op).fields) {
    text += option.kind == Option::kInts
                ? strf(" {}?:ints", option.name)
                : strf(" {}:{}={}", option.name, option.kind == Option::kFloat ? "float" : "int",
                       option.fallback);
  }
  return text;
}

}  // namespace

Quantized Quantized::input(const OpContext& op, int index) {
  const std::vector<double> scales = op.attrs().reals("input_scales");
  const Ints zeros = op.attrs().integers("input_zero_points");
  if (!op.has(index)) return {};
  return checked(op.dtype(index), index < std::ssize(scales) ? scales[index] : 0,
                 index < std::ssize(zeros) ? zeros[index] : 0);
}

Quantized Quantized::output(const OpContext& op) {
  return checked(op.attrs().dtype("to"), op.attrs().real("output_scale"),
                 op.attrs().integer("output_zero_point"));
}

std::vector<float> weight_scales(const OpContext& op, int input, int64_t channels) {
  const std::vector<double> scales = op.attrs().reals("weight_scales");
  if (scales.empty()) return {Quantized::input(op, input).scale};
  if (std::ssize(scales) != channels)
    throw invalid("expected one scale for the weights, or {}, found {}", channels, scales.size());
  return {scales.begin(), scales.end()};
}

Rescale Rescale::to(DType dtype, int64_t zero) {
  if (is_float(dtype) || dtype == DType::kBool)
    throw invalid("expected an integer output for integer inputs, found {}", dtype);
  const std::pair<int64_t, int64_t> range =
      integer_range(size_of(dtype) > 2 ? DType::kInt32 : dtype);
  return {dtype, zero, range.first, range.second};
}

Rescale Rescale::to_output(const OpContext& op) {
  const Quantized y = Quantized::output(op);
  Rescale result = to(y.dtype, y.zero);
  if (!y) throw invalid("expected a scale for the output, found none");
  const auto level = [&](float real) {
    return static_cast<int64_t>(
        std::clamp<double>(std::round(real / y.scale) + static_cast<double>(y.zero),
                           static_cast<double>(result.low), static_cast<double>(result.high)));
  };
  const auto [low, high] = activation_range(op);
  std::tie(result.low, result.high) = std::pair(level(low), level(high));
  return result;
}

Rescale Rescale::by(const std::vector<double>& ratios, bool in_floats) const {
  Rescale result = *this;
  result.factors = ratios;
  for (const double ratio : ratios) {
    const Multiplier nearest = Multiplier::nearest(ratio);  // Which also checks it.
    if (!in_floats) result.multipliers.push_back(nearest);
  }
  return result;
}

Attributes Rescale::attributes() const {
  return {{"to", onnx_code(dtype)}, {"zero_point", zero}, {"low", low}, {"high", high}};
}

Parts Rescale::operands(Composite& c) const {
  const int64_t count = multipliers.empty() ? std::ssize(factors) : std::ssize(multipliers);
  const Shape shape = count == 1 ? Shape{} : Shape{count};
  if (multipliers.empty()) return {c.constant(Tensor::from(shape, factors)), {}};
  std::vector<std::int32_t> values;
  std::vector<std::int32_t> shifts;
  for (const Multiplier& nearest : multipliers) {
    values.push_back(static_cast<std::int32_t>(nearest.value));
    shifts.push_back(static_cast<std::int32_t>(nearest.shift));
  }
  return {c.constant(Tensor::from(shape, values)), c.constant(Tensor::from(shape, shifts))};
}

Part Rescale::operator()(Composite& c, const Part& sums) const {
  const Parts by = operands(c);
  return c("tflite.rescale", {sums, by[0], by[1]}, attributes());
}

Part table_of(Composite& c, DType from, DType to, const std::function<int64_t(int64_t)>& function) {
  if (!(only(from) & (kBytes | only(DType::kInt16))))
    throw unsupported("expected levels of int8, uint8 or int16, found {}", from);
  const std::pair<int64_t, int64_t> range = integer_range(from);
  const int64_t count = range.second - range.first + 1;
  Tensor table(to, {count});
  for (int64_t level = range.first; level <= range.second; ++level)
    store_element(to, table.raw_data(), level & (count - 1), function(level));
  return c.constant(table);
}

Part tabulated(Composite& c, const Part& x, DType to,
               const std::function<int64_t(int64_t)>& function) {
  return c("tflite.look_up", {x, table_of(c, x.dtype, to, function)});
}

Part activated(Composite& c, const Part& x) {
  if (c.attrs().integer_or("activation", 0) == 4) return c("Tanh", {x});
  const auto [low, high] = activation_range(c.op);
  if (high < INFINITY) return c("Clip", {x, c.scalar(low, x.dtype), c.scalar(high, x.dtype)});
  return low == 0 ? c("Relu", {x}) : x;
}

Part dequantized(Composite& c, int input) {
  Part x = c.in(input);
  const Quantized levels = Quantized::input(c.op, input);
  if (!levels) return x;
  if (!c.attrs().has("weight_scales"))
    return c("DequantizeLinear", {x, c.scalar(levels.scale, DType::kFloat32),
                                  c.scalar(static_cast<double>(levels.zero), x.dtype)});
  const int axis = static_cast<int>(c.attrs().integer("weight_axis"));
  const std::vector<float> scales = weight_scales(c.op, input, x.size(axis));
  const Part centred = c.with("Sub", c.cast(x, DType::kFloat32), static_cast<double>(levels.zero));
  return c("Mul", {centred, c.along(c.constant(Tensor::from({std::ssize(scales)}, scales)), axis,
                                    x.rank())});
}

Part quantized(Composite& c, const Part& reals) {
  const Quantized y = Quantized::output(c.op);
  return y ? Rescale::to_output(c.op)(c, c.with("Div", reals, y.scale)) : reals;
}

Part padded(Composite& c, const Part& x, const Ints& amounts, int64_t value) {
  return c("Pad", {x, c.ints(amounts), c.scalar(static_cast<double>(value), x.dtype)});
}

void Definer::operator()(std::string_view names, std::string_view inputs,
                         const std::function<Parts(Composite&)>& expand) const {
  std::string signature;
  for (const std::string_view input : split(inputs, ' '))
    signature += strf("{}{} ", input,
                      input.ends_with(":number") ? ""
                      : input.ends_with('!')     ? ":index"
                                                 : ":any");
  for (const std::string_view name : split(names, ' ')) {
    OpDef& op = ops_.emplace_back(
        composite({std::string(name), kTfliteDomain, signature + "-> outputs*:any",
                   kAnyType | kSmallTypes, attributes_of(name)},
                  expand));
    op.dtypes = [variables = variable_inputs(name),
                 is_top = name == "TOPK_V2"](const TypeContext& types) {
      DTypes dtypes(types.output_count, types.attrs.dtype("to"));
      for (std::size_t i = 0; i < variables.size() && i + 1 < dtypes.size(); ++i)
        dtypes[i + 1] = types.dtype(variables[i]);
      if (is_top && dtypes.size() > 1) dtypes[1] = DType::kInt32;
      return dtypes;
    };
  }
}

// So that a table is made only when a plan needs it.
void Definer::unary(std::string_view names, const std::function<Parts(Composite&)>& expand) const {
  for (const std::string_view name : split(names, ' ')) {
    (*this)(name, "x", expand);
    last().shapes = same_shape;
    last().flops = nullptr;
  }
}

}  // namespace opscope::tflite

namespace opscope {

void define_tflite_ops(OpDefs& ops) {
  tflite::define_stages(ops);
  const tflite::Definer define(ops);
  tflite::define_products(define);
  tflite::define_pools(define);
  tflite::define_activations(define);
  tflite::define_arithmetic(define);
  tflite::define_movements(define);
  tflite::define_sequences(define);
  tflite::define_spectra(define);
}

}  // namespace opscope
