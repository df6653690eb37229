// Convolutions and matrix products: in floats, in integers, and in floats with 8-bit weights.
#include "graph/ops/tflite/parts.h"

namespace opscope::tflite {
namespace {

bool is_byte(const Part& x) { return (only(x.dtype) & kBytes) != 0; }

Part zero_of(Composite& c, const Factor& x) {
  return c.scalar(static_cast<double>(x.zero), x.values.dtype);
}

/// Sums of 16-bit products are exact in float64.
Part centred(Composite& c, const Factor& x) {
  return c.with("Sub", c.cast(x.values, DType::kFloat64), static_cast<double>(x.zero));
}

/// 16 bits by 8, as a product for each byte, so that the 8-bit kernels do the work.
Part by_bytes(Composite& c, const Part& x, const std::function<Part(const Part&)>& product) {
  const Part high =
      product(tabulated(c, x, DType::kInt8, [](int64_t level) { return level >> 8; }));
  const Part low = product(c.cast(x, DType::kUInt8));
  return c("Add", {c.with("Mul", c.cast(high, DType::kInt64), 256), c.cast(low, DType::kInt64)});
}

bool suits_bytes(const Factor& x, const Factor& weights, int64_t depth) {
  constexpr int64_t kDeepest = 1 << 15;  // So that 32 bits hold the sums.
  return x.values.dtype == DType::kInt16 && x.zero == 0 && is_byte(weights.values) &&
         depth <= kDeepest;
}

Part finished(Composite& c, Part sums, const Part& bias, const std::optional<Rescale>& rescale) {
  if (sums.dtype != DType::kInt32)
    sums = c.cast(sums, bias && !is_float(bias.dtype) ? bias.dtype : DType::kInt64);
  sums = c.maybe("Add", sums, c.cast(bias, sums.dtype));
  return rescale ? (*rescale)(c, sums) : sums;
}

Part rescaled_product(Composite& c, const char* op, const Factor& a, const Factor& b,
                      const Part& bias, const Rescale& rescale, Attributes attributes) {
  const Attributes last = rescale.attributes();
  for (const auto& [name, value] : last.entries()) attributes.set(name, value);
  const Parts by = rescale.operands(c);
  return c(
      op,
      {a.values, b.values, zero_of(c, a), zero_of(c, b), c.cast(bias, DType::kInt32), by[0], by[1]},
      std::move(attributes));
}

Factor factor(Composite& c, int input, const Part& values) {
  return {values, Quantized::input(c.op, input).zero};
}

/// LiteRT multiplies the two scales in float32 for some ops, and in float64 for the others.
Rescale product_rescale(const OpContext& op, int x, int weights, int64_t channels, bool in_float32,
                        bool is_real = false) {
  const Rescale rescale = Rescale::to_output(op);
  const float input = Quantized::input(op, x).scale;
  std::vector<double> ratios;
  for (const float scale : weight_scales(op, weights, channels))
    ratios.push_back((in_float32 ? input * scale : double{input} * scale) /
                     Quantized::output(op).scale);
  return rescale.by(ratios, is_real);
}

/// Floats in 8 bits, with a scale for each row.
struct Rounded {
  Part levels;
  Part scale;
  Part zero{};  ///< As a float, if they are not symmetric.
};

Rounded rounded_rows(Composite& c, const Part& rows, bool is_symmetric) {
  const auto one_if_flat = [&](const Part& range, const Part& value) {
    return c("Where", {c.with("Equal", range, 0), c.scalar(1, value.dtype), value});
  };
  Rescale to_bytes = Rescale::to(DType::kInt8);
  if (is_symmetric) {
    to_bytes.low = -127;
    const Part range = c.reduce("ReduceMax", c("Abs", {rows}), {-1});
    const Part inverse = one_if_flat(range, c("Div", {c.scalar(127, rows.dtype), range}));
    return {to_bytes(c, c("Mul", {rows, inverse})), c.with("Div", range, 127)};
  }
  const Part low = c.cast(c.with("Min", c.reduce("ReduceMin", rows, {-1}), 0), DType::kFloat64);
  const Part high = c.cast(c.with("Max", c.reduce("ReduceMax", rows, {-1}), 0), DType::kFloat64);
  const Part range = c("Sub", {high, low});
  const Part step = one_if_flat(range, c.with("Div", range, 255));
  const Part zero = c.cast(
      to_bytes(c, c("Sub", {c.scalar(-128, DType::kFloat64), c("Div", {low, step})})), rows.dtype);
  const Part scale = c.cast(step, rows.dtype);
  return {to_bytes(c, c("Add", {c("Mul", {rows, c("Reciprocal", {scale})}), zero})), scale, zero};
}

/// Old converters typed such weights as uint8, though their bits are those of int8.
Part signed_weights(Composite& c, int input) { return c.cast(c.in(input), DType::kInt8); }

Part scales_of(Composite& c, int weights, int64_t channels) {
  const std::vector<float> scales = weight_scales(c.op, weights, channels);
  return c.constant(Tensor::from({std::ssize(scales)}, scales));
}

Part hybrid_matmul(Composite& c, const Part& rows, const Part& matrix, int weights) {
  const Rounded x = rounded_rows(c, rows, !c.attrs().flag("asymmetric_inputs"));
  Part sums = c("MatMulInteger", {x.levels, matrix});
  if (x.zero) {
    const Part totals = c.reduce("ReduceSum", c.cast(matrix, DType::kInt32), {-2});
    sums = c("Sub", {sums, c("Mul", {c.cast(x.zero, DType::kInt32), totals})});
  }
  return c("Mul",
           {c.cast(sums, rows.dtype), c("Mul", {x.scale, scales_of(c, weights, matrix.size(-1))})});
}

/// Each image has a scale of its own. It is symmetric only where all filters have one scale.
Part hybrid_conv(Composite& c, const Part& x, const Part& filters, const Attributes& window,
                 bool is_dense) {
  constexpr int64_t kMostImages = 4096;
  const std::vector<float> scales = weight_scales(c.op, 1, filters.size(0));
  const bool is_symmetric = is_dense && std::ranges::count(scales, scales[0]) == std::ssize(scales);
  if (x.size(0) < 1 || x.size(0) > kMostImages)
    throw unsupported("expected 1 to {} images for 8-bit weights, found {}", kMostImages,
                      x.size(0));
  Parts results;
  for (int64_t i = 0; i < x.size(0); ++i) {
    const Part image = c.slice(x, 0, i, i + 1);
    const Rounded it =
        rounded_rows(c, c.reshape(image, {element_count(image.shape)}), is_symmetric);
    const Part zero = it.zero ? c.reshape(c.cast(it.zero, DType::kInt8), {}) : Part{};
    const Part sums =
        c("ConvInteger", {to_channels_first(c, c.reshape(it.levels, image.shape)), filters, zero},
          window);
    const Part reals = c.cast(to_channels_last(c, sums), x.dtype);
    const Part each = scales_of(c, 1, filters.size(0));
    results.push_back(is_symmetric ? c("Mul", {reals, c("Mul", {each, it.scale})})
                                   : c("Mul", {c("Mul", {reals, each}), it.scale}));
  }
  return results.size() == 1 ? results[0] : c.concat(results, 0);
}

/// Without a bias, the sums of 16-bit values are as wide as the option says.
Part bias_of(Composite& c, int input, const Part& x, int64_t channels) {
  constexpr int64_t kInt32 = 2;
  if (c.op.has(input)) return c.reshape(c.in(input), {channels});
  const bool is_narrow = x.dtype == DType::kInt16 && c.attrs().integer_or("bias_type", 0) == kInt32;
  return is_narrow ? c.filled({channels}, 0, DType::kInt32) : Part{};
}

Parts convolve(Composite& c) {
  const Part x = c.in(0);
  for (const int input : {0, 1}) c.op.expect_rank(input, 4, 4);
  const bool is_depthwise = is_op(c, "DEPTHWISE_CONV_2D");
  const bool has_levels = !is_float(c.op.dtype(1));
  const Part weights = has_levels && (is_float(x.dtype) || is_nibble(c.op.dtype(1)))
                           ? signed_weights(c, 1)
                           : c.in(1);
  const Part filters = c.transpose(weights, is_depthwise ? Ints{3, 0, 1, 2} : Ints{0, 3, 1, 2});
  const int64_t groups = x.size(3) / std::max<int64_t>(filters.size(1), 1);
  const AttributeReader attrs = c.attrs();
  const Attributes window{
      {"group", groups},
      {"auto_pad", attrs.flag("padding") ? "VALID" : "SAME_UPPER"},
      {"strides", Ints{attrs.integer("stride_h"), attrs.integer("stride_w")}},
      {"dilations", Ints{attrs.integer("dilation_h"), attrs.integer("dilation_w")}}};
  const Part bias = bias_of(c, 2, x, filters.size(0));
  if (!is_float(x.dtype)) {
    return {integer_conv(c, factor(c, 0, to_channels_first(c, x)), factor(c, 1, filters), bias,
                         window, product_rescale(c.op, 0, 1, filters.size(0), false))};
  }
  if (has_levels)
    return {activated(
        c, c.maybe("Add", hybrid_conv(c, x, filters, window, !is_depthwise && groups == 1), bias))};
  return {to_channels_last(
      c, activated(c, c("Conv", {to_channels_first(c, x), filters, bias}, window)))};
}

Parts convolve_volume(Composite& c) {
  for (const int input : {0, 1}) c.op.expect_rank(input, 5, 5);
  const AttributeReader attrs = c.attrs();
  const auto three = [&](const std::string& name) {
    return Ints{attrs.integer(name + "_d"), attrs.integer(name + "_h"), attrs.integer(name + "_w")};
  };
  const Part y =
      c("Conv",
        {c.transpose(c.in(0), {0, 4, 1, 2, 3}), c.transpose(c.in(1), {4, 3, 0, 1, 2}), c.in(2)},
        {{"auto_pad", attrs.flag("padding") ? "VALID" : "SAME_UPPER"},
         {"strides", three("stride")},
         {"dilations", three("dilation")}});
  return {c.transpose(activated(c, y), {0, 2, 3, 4, 1})};
}

/// The inputs are the output's shape, the weights, the image and the bias.
Parts convolve_transposed(Composite& c) {
  for (const int input : {1, 2}) c.op.expect_rank(input, 4, 4);
  const Ints size = c.op.ints(0);
  Part x = c.in(2);
  const Part weights = is_float(x.dtype)          ? dequantized(c, 1)
                       : is_nibble(c.op.dtype(1)) ? signed_weights(c, 1)
                                                  : c.in(1);
  const Ints strides{c.attrs().integer("stride_h"), c.attrs().integer("stride_w")};
  if (size.size() != 4 || std::min({size[1], size[2], strides[0], strides[1]}) < 1 ||
      std::max({size[1], size[2], strides[0], strides[1]}) > INT32_MAX)
    throw invalid("expected an output of rank 4 and strides from 1, found {} and {}", size,
                  strides);
  Ints before(2);  // What is cut from the start of the whole result,
  Ints after(2);   // and from its end.
  for (const int axis : {0, 1}) {
    const int64_t kernel = weights.size(axis + 1);
    const int64_t length = size[axis + 1];
    const int64_t places = c.attrs().flag("padding")
                               ? (length + strides[axis] - kernel) / strides[axis]
                               : ceil_div(length, strides[axis]);
    before[axis] = std::max<int64_t>((places - 1) * strides[axis] + kernel - length, 0) / 2;
    after[axis] = (x.size(axis + 1) - 1) * strides[axis] + kernel - length - before[axis];
  }
  const Part bias = bias_of(c, 3, x, weights.size(0));
  if (is_float(x.dtype) && after[0] >= 0 && after[1] >= 0) {
    const Attributes window{{"strides", strides},
                            {"pads", Ints{before[0], before[1], after[0], after[1]}}};
    const Part filters = c.transpose(weights, {3, 0, 1, 2});
    return {to_channels_last(
        c, activated(c, c("ConvTranspose", {to_channels_first(c, x), filters, bias}, window)))};
  }

  // It is a convolution of the image with zeros between its pixels, by the filters turned round.
  const int64_t zero = Quantized::input(c.op, 2).zero;
  const Shape shape = x.shape;
  x = padded(c, c.reshape(x, {shape[0], shape[1], 1, shape[2], 1, shape[3]}),
             {0, 0, 0, 0, 0, 0, 0, 0, strides[0] - 1, 0, strides[1] - 1, 0}, zero);
  x = c.reshape(x, {shape[0], shape[1] * strides[0], shape[2] * strides[1], shape[3]});
  Ints amounts(8);
  Part turned = weights;
  for (const int axis : {1, 2}) {
    amounts[axis] = weights.size(axis) - 1 - before[axis - 1];
    amounts[4 + axis] = size[axis] + before[axis - 1] - x.size(axis);
    turned = c.slice(turned, axis, -1, INT64_MIN, -1);
  }
  x = to_channels_first(c, padded(c, x, amounts, zero));
  turned = to_channels_first(c, turned);
  if (is_float(x.dtype)) return {to_channels_last(c, activated(c, c("Conv", {x, turned, bias})))};
  return {integer_conv(c, {x, zero}, factor(c, 1, turned), bias, {},
                       product_rescale(c.op, 2, 1, weights.size(0), false))};
}

Parts fully_connected(Composite& c) {
  c.op.expect_rank(1, 2, 2);
  if (c.attrs().flag("weights_format"))
    throw unsupported("expected plain weights, found shuffled ones");
  const Part x = c.in(0);
  const int64_t outputs = c.op.shape(1)[0];
  const Part rows = c.reshape(x, {-1, c.op.shape(1)[1]});
  const Part bias = bias_of(c, 2, x, outputs);
  Part y;
  if (is_float(x.dtype)) {
    y = activated(c, c.maybe("Add", real_dense(c, rows, 1), bias));
  } else {
    const Part weights = is_nibble(c.op.dtype(1)) ? signed_weights(c, 1) : c.in(1);
    y = integer_matmul(c, factor(c, 0, rows), factor(c, 1, c.transpose(weights, {1, 0})), bias,
                       product_rescale(c.op, 0, 1, outputs, false, true));
  }
  if (!c.attrs().flag("keep_dims") || x.rank() == 0) return {y};
  Shape shape = x.shape;
  shape.back() = outputs;
  return {c.reshape(y, shape)};
}

Parts batch_matmul(Composite& c) {
  const auto operand = [&](int input, const char* turned) {
    c.op.expect_rank(input, 2);
    Ints order = axes_from(0, c.op.rank(input));
    std::swap(order.back(), order[order.size() - 2]);
    return c.attrs().flag(turned) ? c.transpose(c.in(input), order) : c.in(input);
  };
  const Part a = operand(0, "adj_x");
  const Part b = operand(1, "adj_y");
  if (is_float(a.dtype))
    return {is_float(b.dtype) ? c("MatMul", {a, b}) : hybrid_matmul(c, a, b, 1)};
  std::optional<Rescale> rescale;
  if (c.attrs().dtype("to") != DType::kInt32)
    rescale = product_rescale(c.op, 0, 1, b.size(-1), true);
  return {integer_matmul(c, factor(c, 0, a), factor(c, 1, b), {}, rescale)};
}

}  // namespace

Part integer_matmul(Composite& c, const Factor& a, const Factor& b, const Part& bias,
                    const std::optional<Rescale>& rescale) {
  if (suits_bytes(a, b, a.values.size(-1))) {
    const auto product = [&](const Part& x) {
      return c("MatMulInteger", {x, b.values, {}, zero_of(c, b)});
    };
    return finished(c, by_bytes(c, a.values, product), bias, rescale);
  }
  if (!is_byte(a.values) || !is_byte(b.values))
    return finished(c, c("MatMul", {centred(c, a), centred(c, b)}), bias, rescale);
  if (rescale) return rescaled_product(c, "tflite.rescaled_matmul", a, b, bias, *rescale, {});
  return finished(c, c("MatMulInteger", {a.values, b.values, zero_of(c, a), zero_of(c, b)}), bias,
                  {});
}

Part integer_conv(Composite& c, const Factor& x, const Factor& filters, const Part& bias,
                  const Attributes& window, const std::optional<Rescale>& rescale) {
  if (suits_bytes(
          x, filters,
          element_count(filters.values.shape) / std::max<int64_t>(filters.values.size(0), 1))) {
    const auto product = [&](const Part& bytes) {
      return to_channels_last(
          c, c("ConvInteger",
               {to_channels_first(c, bytes), filters.values, {}, zero_of(c, filters)}, window));
    };
    return finished(c, by_bytes(c, to_channels_last(c, x.values), product), bias, rescale);
  }
  const bool in_bytes = is_byte(x.values) && is_byte(filters.values);
  if (in_bytes && rescale)
    return to_channels_last(
        c, rescaled_product(c, "tflite.rescaled_conv", x, filters, bias, *rescale, window));
  const Part sums =
      in_bytes
          ? c("ConvInteger", {x.values, filters.values, zero_of(c, x), zero_of(c, filters)}, window)
          : c("Conv", {centred(c, x), centred(c, filters)}, window);
  return finished(c, to_channels_last(c, sums), bias, rescale);
}

Part real_dense(Composite& c, const Part& rows, int weights) {
  if (!c.op.has(weights)) throw invalid("expected weights as input {}, found none", weights);
  c.op.expect_rank(weights, 2, 2);
  if (is_float(c.op.dtype(weights))) return c("MatMul", {rows, c.transpose(c.in(weights), {1, 0})});
  return hybrid_matmul(c, rows, c.transpose(signed_weights(c, weights), {1, 0}), weights);
}

void define_products(const Definer& define) {
  define("CONV_2D DEPTHWISE_CONV_2D", "x weights bias?", convolve);
  define("CONV_3D", "x weights bias?", convolve_volume);
  define("TRANSPOSE_CONV", "shape! weights x bias?", convolve_transposed);
  define("FULLY_CONNECTED", "x weights bias?", fully_connected);
  define("BATCH_MATMUL", "a b", batch_matmul);
}

}  // namespace opscope::tflite
