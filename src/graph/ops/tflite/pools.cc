// Pools, reductions, softmax and resizing.
#include <bit>

#include "graph/ops/tflite/parts.h"

namespace opscope::tflite {
namespace {

Attributes pool_attributes(const AttributeReader& attrs) {
  return {{"auto_pad", attrs.flag("padding") ? "VALID" : "SAME_UPPER"},
          {"strides", Ints{attrs.integer("stride_h"), attrs.integer("stride_w")}},
          {"kernel_shape", Ints{attrs.integer("filter_h"), attrs.integer("filter_w")}}};
}

Part ones(Composite& c, const Shape& shape) { return c.filled(shape, 1, DType::kInt8); }

/// Each channel's levels summed over a window, as a convolution.
Part window_sums(Composite& c, const Factor& x, Attributes window,
                 const std::optional<Rescale>& rescale) {
  constexpr int64_t kMostTaps = 256;  // Beyond that a depthwise kernel's sums are not exact.
  const Shape shape = x.values.shape;
  const Ints kernel = AttributeReader(window).integers("kernel_shape");
  const Part bias = size_of(x.values.dtype) > 1 ? c.scalar(0, DType::kInt32) : Part{};
  if (kernel == Ints{shape[1], shape[2]} && kernel[0] * kernel[1] > kMostTaps &&
      AttributeReader(window).text("auto_pad") == "VALID") {
    const Factor pixels{c.reshape(x.values, {shape[0], kernel[0] * kernel[1], shape[3]}), x.zero};
    const Part sums =
        integer_matmul(c, {ones(c, {1, kernel[0] * kernel[1]})}, pixels, bias, rescale);
    return c.reshape(sums, {shape[0], 1, 1, shape[3]});
  }
  window.set("group", shape[3]);
  return integer_conv(c, {to_channels_first(c, x.values), x.zero},
                      {ones(c, {shape[3], 1, kernel[0], kernel[1]})}, bias, window, rescale);
}

Parts pool(Composite& c) {
  const Attributes window = pool_attributes(c.attrs());
  const Part x = to_channels_first(c, c.in(0));
  if (is_op(c, "L2_POOL_2D"))
    return {to_channels_last(
        c, activated(c, c("Sqrt", {c("AveragePool", {c("Mul", {x, x})}, window)})))};
  const bool averages = is_op(c, "AVERAGE_POOL_2D");
  if (is_float(x.dtype))
    return {
        to_channels_last(c, activated(c, c(averages ? "AveragePool" : "MaxPool", {x}, window)))};
  Rescale clamp = Rescale::to_output(c.op);
  clamp.zero = 0;
  if (!averages) {
    const Part wide = size_of(x.dtype) > 1 ? c.cast(x, DType::kFloat32) : x;
    const Part y = c.cast(to_channels_last(c, c("MaxPool", {wide}, window)), x.dtype);
    if (!c.attrs().is_set("activation")) return {y};
    return {tabulated(c, y, clamp.dtype, [&](int64_t level) { return clamp.finish(level); })};
  }

  // A quotient's tie must round away from 0, though its factor is not exact.
  constexpr double kNudged = 1 + 0x1p-40;
  const Ints kernel = AttributeReader(window).integers("kernel_shape");
  if (std::min(kernel[0], kernel[1]) < 1)
    throw invalid("expected a filter of 1 or more, found {}", kernel);
  if (c.attrs().flag("padding"))
    return {window_sums(c, {c.in(0)}, window,
                        clamp.by({kNudged / static_cast<double>(element_count(kernel))}, true))};
  const Part counts = window_sums(c, {ones(c, {1, x.size(2), x.size(3), 1})}, window, {});
  const Part factors =
      c("Div", {c.scalar(kNudged, DType::kFloat64), c.cast(counts, DType::kFloat64)});
  return {
      c("tflite.rescale", {window_sums(c, {c.in(0)}, window, {}), factors}, clamp.attributes())};
}

/// A mean's division is folded into the multiplier, which loses its lowest bits by that.
Multiplier mean_multiplier(const OpContext& op, int64_t count) {
  const Multiplier ratio =
      Multiplier::nearest(double{Quantized::input(op).scale} / Quantized::output(op).scale);
  const int64_t shift = std::min<int64_t>(
      {static_cast<int64_t>(std::bit_width(static_cast<std::uint64_t>(count))) - 1, 32,
       31 + ratio.shift});
  return {(ratio.value << shift) / count, ratio.shift - shift};
}

Parts reduce(Composite& c) {
  static const std::map<std::string, const char*> ops{
      {"mean", "ReduceMean"},      {"sum", "ReduceSum"},        {"reduce_prod", "ReduceProd"},
      {"reduce_max", "ReduceMax"}, {"reduce_min", "ReduceMin"}, {"reduce_any", "ReduceMax"},
      {"reduce_all", "ReduceMin"}};
  const std::string op = ops.at(lower_case(c.op.node->op));
  const Part x = c.in(0);
  std::vector<bool> is_reduced(x.rank());  // An axis may be listed twice.
  for (const int64_t axis : x.rank() == 0 ? Ints() : c.op.ints(1))
    is_reduced[normalize_axis(axis, x.rank())] = true;
  Ints axes;
  Shape shape;
  int64_t count = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (is_reduced[axis]) axes.push_back(axis), count *= x.shape[axis];
    if (!is_reduced[axis] || c.attrs().flag("keep_dims"))
      shape.push_back(is_reduced[axis] ? 1 : x.shape[axis]);
  }
  const Quantized levels = Quantized::input(c.op);
  if (!levels || op == "ReduceMax" || op == "ReduceMin")
    return {c.reshape(c.reduce(op, x, axes), shape)};
  if (op == "ReduceProd")
    return {c.reshape(quantized(c, c.reduce(op, dequantized(c, 0), axes)), shape)};
  Rescale rescale = Rescale::to_output(c.op);
  rescale.multipliers = {
      mean_multiplier(c.op, op == "ReduceMean" ? std::max<int64_t>(count, 1) : 1)};
  if (x.rank() == 4 && axes == Ints{1, 2} && count > 0) {
    const Attributes window{{"auto_pad", "VALID"}, {"kernel_shape", Ints{x.shape[1], x.shape[2]}}};
    return {c.reshape(window_sums(c, {x, levels.zero}, window, rescale), shape)};
  }
  const Part steps = c.with("Sub", c.cast(x, DType::kInt32), static_cast<double>(levels.zero));
  return {c.reshape(rescale(c, c.reduce("ReduceSum", steps, axes)), shape)};
}

Parts extreme_index(Composite& c) {
  c.op.expect_one_element(1);
  const Part x = c.in(0);
  return {c(is_op(c, "ARG_MAX") ? "ArgMax" : "ArgMin",
            {x.dtype == DType::kBool ? c.cast(x, DType::kUInt8) : x},
            {{"axis", c.op.ints(1)[0]}, {"keepdims", 0}})};
}

Parts softmax(Composite& c) {
  const Part x = c.in(0);
  const float beta = c.attrs().real("beta");
  const Quantized levels = Quantized::input(c.op);
  if (!levels) return {c("Softmax", {beta == 1 ? x : c.with("Mul", x, beta)})};
  const bool is_wide = x.dtype == DType::kInt16;
  const Multiplier scale = Multiplier::nearest(
      is_wide ? levels.scale * beta / (10.0 / 65535)
              : std::min<double>(double{beta} * levels.scale * 0x1p26, INT32_MAX));
  return {c("opscope.quantized_softmax", {x},
            {{"multiplier", scale.value},
             {"shift", scale.shift},
             {"diff_min", -((int64_t{31} << 26) >> std::clamp<int64_t>(scale.shift, 0, 31))},
             {"wide", c.attrs().dtype("to") == DType::kInt16 ? 1 : 0}})};
}

Parts normalize(Composite& c) {
  const Part x = c.in(0);
  const Quantized levels = Quantized::input(c.op);
  if (!levels) return {c("Div", {x, c.with("Max", c.reduce("ReduceL2", x, {-1}), 1e-6)})};
  const Part steps = c.with("Sub", c.cast(x, DType::kInt32), static_cast<double>(levels.zero));
  const int64_t is_unsigned = x.dtype == DType::kUInt8 ? 1 : 0;
  return {Rescale::to(x.dtype, 128 * is_unsigned)(
      c, c("tflite.unit_rows", {steps}, {{"raises_first", is_unsigned}}))};
}

Parts local_response(Composite& c) {
  const AttributeReader attrs = c.attrs();
  const int64_t size = 2 * std::clamp<int64_t>(attrs.integer("radius"), 0, INT32_MAX) + 1;
  return {to_channels_last(c, c("LRN", {to_channels_first(c, c.in(0))},
                                {{"size", size},
                                 {"alpha", attrs.real("alpha") * static_cast<double>(size)},
                                 {"beta", attrs.real("beta")},
                                 {"bias", attrs.real("bias")}}))};
}

Parts resize(Composite& c) {
  c.op.expect_rank(0, 4, 4);
  c.op.expect_shape(1, {2});
  Part x = c.in(0);
  const Ints size = c.op.ints(1);
  const bool aligns = c.attrs().flag("align_corners");
  const bool is_centred = c.attrs().flag("half_pixel_centers");
  if (is_op(c, "RESIZE_BILINEAR") && !is_float(x.dtype)) {
    return {c("tflite.blend", {x},
              {{"size", size},
               {"align_corners", aligns ? 1 : 0},
               {"half_pixel_centers", is_centred ? 1 : 0}})};
  }
  if (is_op(c, "RESIZE_BILINEAR")) {
    const char* mapping = aligns ? "align_corners" : is_centred ? "half_pixel" : "asymmetric";
    return {to_channels_last(
        c, c("Resize",
             {to_channels_first(c, x), {}, {}, c.ints({x.size(0), x.size(3), size[0], size[1]})},
             {{"mode", "linear"}, {"coordinate_transformation_mode", mapping}}))};
  }
  for (const int axis : {2, 1}) {
    const int64_t from = x.size(axis);
    const int64_t to = size[axis - 1];
    Tensor sources(DType::kInt64, {to});
    const int64_t less = aligns && to > 1 ? 1 : 0;
    const float step = static_cast<float>(from - less) / static_cast<float>(to - less);
    for (int64_t i = 0; i < to; ++i) {
      const float at = (static_cast<float>(i) + (is_centred ? 0.5F : 0)) * step;
      sources.data<int64_t>()[i] =
          std::min(static_cast<int64_t>(aligns ? std::round(at) : at), from - 1);
    }
    x = c("Gather", {x, c.constant(sources)}, {{"axis", axis}});
  }
  return {x};
}

}  // namespace

void define_pools(const Definer& define) {
  define("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", "x", pool);
  define("MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL", "x axes!", reduce);
  define("ARG_MAX ARG_MIN", "x axis!", extreme_index);
  define("TOPK_V2", "x k!", [](Composite& c) {
    c.op.expect_one_element(1);
    return c.several(2, "TopK", {c.in(0), c.ints(c.op.ints(1))});
  });
  define("CUMSUM", "x axis!", [](Composite& c) -> Parts {
    c.op.expect_one_element(1);
    return {c("CumSum", {c.in(0), c.scalar(c.op.scalar(1), DType::kInt64)},
              {{"exclusive", c.attrs().integer("exclusive")},
               {"reverse", c.attrs().integer("reverse")}})};
  });
  define("SOFTMAX", "x", softmax);
  define("LOG_SOFTMAX", "x", [](Composite& c) -> Parts {
    return {quantized(c, c("LogSoftmax", {dequantized(c, 0)}))};
  });
  define("L2_NORMALIZATION", "x", normalize);
  define("LOCAL_RESPONSE_NORMALIZATION", "x", local_response);
  define("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "x size!", resize);
}

}  // namespace opscope::tflite
