// Ops that move elements about, or make a tensor of a given shape.
#include "graph/ops/tflite/parts.h"
#include "runtime/elements.h"

namespace opscope::tflite {
namespace {

Part inserted(Composite& c, const Part& x, int64_t axis) {
  return c("Unsqueeze", {x, c.ints({axis})});
}

int64_t one_integer(const OpContext& op, int input) {
  op.expect_one_element(input);
  return op.ints(input)[0];
}

/// From [before, after] for each axis to ONNX's order, with none for `skipped` axes at the start
/// and for any at the end.
Ints pad_amounts_of(const OpContext& op, int input, int rank, int skipped = 0) {
  op.expect_rank(input, 2, 2);
  const int64_t count = std::min<int64_t>(op.shape(input)[0], rank - skipped);
  op.expect_shape(input, {count, 2});
  const Constant& pairs = op.inputs[input].constant;
  Ints amounts(2 * static_cast<std::size_t>(rank));
  for (int64_t i = 0; i < 2 * count; ++i) {
    const auto amount = load_element<int64_t>(
        pairs->dtype, pairs->data, i / 2 * pairs->strides[0] + i % 2 * pairs->strides[1]);
    if (amount < 0 || amount > INT32_MAX)
      throw invalid("expected amounts of 0 or more, found {}", amount);
    amounts[i % 2 * rank + skipped + i / 2] = amount;
  }
  return amounts;
}

Parts reshape(Composite& c) {
  const bool has_shape = c.op.has(1) && c.op.rank(1) == 1;
  Shape shape = has_shape ? c.op.ints(1) : c.attrs().integers("new_shape");
  if (!has_shape && shape == Shape{0}) shape.clear();  // As old converters wrote a scalar.
  return {c.reshape(c.in(0), shape)};
}

Parts concatenate(Composite& c) {
  const Quantized y = Quantized::output(c.op);
  Parts parts;
  for (int i = 0; i < c.op.input_count(); ++i) {
    const Quantized x = Quantized::input(c.op, i);
    parts.push_back(is_op(c, "PACK") ? inserted(c, c.in(i), c.attrs().integer("axis")) : c.in(i));
    if (x.dtype != DType::kUInt8 || !x || !y || (x.scale == y.scale && x.zero == y.zero)) continue;
    const float ratio = x.scale * (1 / y.scale);
    const float offset = static_cast<float>(-x.zero) * ratio;
    parts.back() = tabulated(c, parts.back(), x.dtype, [&](int64_t level) {
      const float steps = std::round(static_cast<float>(level) * ratio + offset);
      return static_cast<int64_t>(std::fmin(std::fmax(steps + static_cast<float>(y.zero), 0), 255));
    });
  }
  const Part whole = c("Concat", parts, {{"axis", c.attrs().integer("axis")}});
  return {y ? whole : activated(c, whole)};
}

/// A size of -1 takes what the others leave.
Parts pieces(Composite& c, const Part& x, int64_t axis, Ints sizes) {
  if (std::ssize(sizes) != c.op.output_count)
    throw invalid("expected {} for as many outputs, found {}", count_of(c.op.output_count, "size"),
                  sizes);
  int64_t rest = x.shape[normalize_axis(axis, x.rank())];
  for (const int64_t size : sizes) rest -= std::clamp<int64_t>(size, 0, INT32_MAX);
  std::ranges::replace(sizes, -1, rest);
  return c.several(c.op.output_count, "Split", {x, c.ints(sizes)}, {{"axis", axis}});
}

Parts strided_slice(Composite& c) {
  const Ints begins = c.op.ints(1);
  const Ints ends = c.op.ints(2);
  const Ints steps = c.op.ints(3);
  const int count = static_cast<int>(begins.size());
  if (count > 31 || ends.size() != begins.size() || steps.size() != begins.size())
    throw invalid("expected as many beginnings, ends and strides, found {}, {} and {}", begins,
                  ends, steps);
  const auto marks = [&](const char* mask, int i) {
    return (c.attrs().integer(mask) >> i & 1) != 0;
  };
  Part x = c.in(0);
  Shape shape;
  int axis = 0;
  const auto keep = [&](int end) {
    while (axis < end) shape.push_back(x.shape[axis++]);
  };
  for (int i = 0; i < count; ++i) {
    if (marks("ellipsis_mask", i)) {
      int later = 0;
      for (int j = i + 1; j < count; ++j) later += marks("new_axis_mask", j) ? 0 : 1;
      keep(x.rank() - later);
    } else if (marks("new_axis_mask", i)) {
      shape.push_back(1);
    } else if (marks("shrink_axis_mask", i)) {
      const int64_t at = marks("begin_mask", i) ? 0
                         : begins[i] < 0        ? begins[i] + x.size(axis)
                                                : std::min(begins[i], x.size(axis));
      x = c.slice(x, axis++, at, at + 1);
    } else {
      const auto [first, last] =
          steps[i] > 0 ? std::pair(INT64_MIN, INT64_MAX) : std::pair(INT64_MAX, INT64_MIN);
      const int64_t from =
          c.attrs().flag("offset") ? std::clamp<int64_t>(begins[i], INT32_MIN, INT32_MAX) : 0;
      x = c.slice(
          x, axis, marks("begin_mask", i) ? first : begins[i],
          marks("end_mask", i) ? last : from + std::clamp<int64_t>(ends[i], INT32_MIN, INT32_MAX),
          steps[i]);
      keep(axis + 1);
    }
  }
  keep(x.rank());
  return {c.reshape(x, shape)};
}

Parts slice(Composite& c) {
  Part x = c.in(0);
  for (const int input : {1, 2}) c.op.expect_shape(input, {x.rank()});
  const Ints begins = c.op.ints(1);
  const Ints sizes = c.op.ints(2);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (begins[axis] < 0 || sizes[axis] < -1 || sizes[axis] > x.size(axis) - begins[axis])
      throw invalid("expected a part of {}, found {} from {}", c.op.shape(0), sizes, begins);
    x = c.slice(x, axis, begins[axis], sizes[axis] < 0 ? INT64_MAX : begins[axis] + sizes[axis]);
  }
  return {x};
}

Parts pad(Composite& c) {
  const Part x = c.in(0);
  const Ints amounts = pad_amounts_of(c.op, 1, x.rank());
  if (c.op.has(2)) return {c("Pad", {x, c.ints(amounts), c.reshape(c.in(2), {})})};
  return {padded(c, x, amounts, Quantized::output(c.op).zero)};
}

Parts mirror_pad(Composite& c) {
  Part x = c.in(0);
  const Ints amounts = pad_amounts_of(c.op, 1, x.rank());
  const int64_t skipped = c.attrs().flag("symmetric") ? 0 : 1;  // The edge itself.
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = x.size(axis);
    const int64_t before = amounts[axis];
    const int64_t after = amounts[x.rank() + axis];
    if (before + after == 0) continue;
    if (std::max(before, after) > size - skipped)
      throw invalid("expected at most {} elements to mirror, found {}", size - skipped,
                    std::max(before, after));
    const Part turned = c.slice(x, axis, -1, INT64_MIN, -1);
    x = c.concat({c.slice(turned, axis, size - skipped - before, size - skipped), x,
                  c.slice(turned, axis, skipped, skipped + after)},
                 axis);
  }
  return {x};
}

Parts gather(Composite& c) {
  const Part x = c.in(0);
  const Part indices = c.in(1);
  const int axis = normalize_axis(c.attrs().integer("axis"), x.rank());
  const int64_t stated = c.attrs().integer("batch_dims");
  const int64_t shared = stated < 0 ? stated + indices.rank() : stated;
  if (shared == 0) return {c("Gather", {x, indices}, {{"axis", axis}})};
  if (shared != axis)
    throw unsupported("expected batch_dims of 0 or the axis, {}, found {}", axis, stated);
  return {c("GatherND", {x, c.cast(inserted(c, indices, -1), DType::kInt64)},
            {{"batch_dims", shared}})};
}

/// In floats, only the rows that are looked up are dequantized.
Parts embed(Composite& c) {
  const Part table = c.in(1);
  const Part rows = c("Gather", {table, c.in(0)});
  if (is_float(table.dtype) || !is_float(c.attrs().dtype("to"))) return {rows};
  const std::vector<float> all = weight_scales(c.op, 1, table.size(0));
  Part scales = c.constant(Tensor::from({std::ssize(all)}, all));
  if (all.size() > 1) scales = c("Gather", {scales, c.in(0)});
  return {c("Mul", {c.cast(c.cast(rows, DType::kInt8), DType::kFloat32),
                    c.along(scales, 0, rows.rank())})};
}

Parts exchange_depth(Composite& c) {
  const char* op = is_op(c, "SPACE_TO_DEPTH") ? "SpaceToDepth" : "DepthToSpace";
  return {to_channels_last(
      c, c(op, {to_channels_first(c, c.in(0))}, {{"blocksize", c.attrs().integer("block_size")}}))};
}

/// A sequence is an image that is one pixel wide.
Parts exchange_batch(Composite& c) {
  c.op.expect_rank(0, 3, 4);
  Part x = c.in(0);
  const bool is_sequence = x.rank() == 3;
  c.op.expect_shape(1, {x.rank() - 2});
  Ints block = c.op.ints(1);
  if (std::ranges::any_of(block, [](int64_t size) { return size < 1 || size > INT32_MAX; }))
    throw invalid("expected a block of sizes from 1, found {}", block);
  block.resize(2, 1);
  if (is_sequence) x = inserted(c, x, 2);
  Ints amounts = pad_amounts_of(c.op, 2, 4, 1);
  if (is_op(c, "SPACE_TO_BATCH_ND")) {
    x = padded(c, x, amounts, Quantized::output(c.op).zero);
    const Shape part{-1, x.size(1) / block[0], x.size(2) / block[1], x.size(3)};
    x = c.reshape(x, {x.size(0), part[1], block[0], part[2], block[1], part[3]});
    x = c.reshape(c.transpose(x, {2, 4, 0, 1, 3, 5}), part);
  } else {
    const Shape part = x.shape;
    x = c.transpose(c.reshape(x, {block[0], block[1], -1, part[1], part[2], part[3]}),
                    {2, 3, 0, 4, 1, 5});
    x = c.reshape(x, {x.size(0), element_count({part[1], block[0]}),
                      element_count({part[2], block[1]}), part[3]});
    for (const int axis : {1, 2})
      x = c.slice(x, axis, amounts[axis], x.size(axis) - amounts[4 + axis]);
  }
  return {is_sequence ? c("Squeeze", {x, c.ints({2})}) : x};
}

/// Each position takes the update's element where that covers it. The start is clamped, so it fits.
Parts update_slice(Composite& c) {
  const Part x = c.in(0);
  Part update = c.in(1);
  c.op.expect_rank(1, x.rank(), x.rank());
  c.op.expect_shape(2, {x.rank()});
  Part covers = c.scalar(1, DType::kBool);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto clamped = [&](const Part& at, int64_t most) {
      return c.with("Min", c.with("Max", at, 0), static_cast<double>(most));
    };
    const int64_t size = c.op.shape(1)[axis];
    if (size == x.size(axis)) continue;
    const Part start =
        clamped(c.cast(c.slice(c.in(2), 0, axis, axis + 1), DType::kInt64), x.size(axis) - size);
    const Part at = c("Sub", {c.range(x.size(axis), {x.size(axis)}), start});
    const Part inside = clamped(at, size - 1);
    update = c("Gather", {update, inside}, {{"axis", axis}});
    covers = c("And", {covers, c.along(c("Equal", {at, inside}), axis, x.rank())});
  }
  return {c("Where", {covers, update, x})};
}

}  // namespace

void define_movements(const Definer& define) {
  const auto one = [&](const char* names, const char* inputs,
                       const std::function<Part(Composite&)>& make) {
    define(names, inputs, [make](Composite& c) -> Parts { return {make(c)}; });
  };
  define("RESHAPE", "x shape?!", reshape);
  define.last().view = reshaped_view;
  one("SQUEEZE", "x", [](Composite& c) {
    const Ints axes = c.attrs().integers("axes");
    return c("Squeeze", {c.in(0), axes.empty() ? Part{} : c.ints(axes)});
  });
  define.last().view = reshaped_view;
  one("EXPAND_DIMS", "x axis!",
      [](Composite& c) { return inserted(c, c.in(0), one_integer(c.op, 1)); });
  define.last().view = reshaped_view;
  one("TRANSPOSE", "x order!", [](Composite& c) {
    Ints order = c.op.ints(1);
    for (int64_t& axis : order) axis = normalize_axis(axis, c.op.rank(0));
    return c.transpose(c.in(0), order);
  });
  define("CONCATENATION PACK", "x*", concatenate);
  define("SPLIT", "axis! x", [](Composite& c) {
    const int axis = normalize_axis(one_integer(c.op, 0), c.op.rank(1));
    return pieces(c, c.in(1), axis,
                  Ints(c.op.output_count, c.op.shape(1)[axis] / c.op.output_count));
  });
  define("SPLIT_V", "x sizes! axis!",
         [](Composite& c) { return pieces(c, c.in(0), one_integer(c.op, 2), c.op.ints(1)); });
  define("UNPACK", "x", [](Composite& c) {
    const int64_t axis = c.attrs().integer("axis");
    Parts parts = pieces(c, c.in(0), axis, Ints(c.op.output_count, 1));
    for (Part& part : parts) part = c("Squeeze", {part, c.ints({axis})});
    return parts;
  });
  define("STRIDED_SLICE", "x begin! end! strides!", strided_slice);
  define("SLICE", "x begin! size!", slice);
  define("PAD PADV2", "x amounts! value?", pad);
  define("MIRROR_PAD", "x amounts!", mirror_pad);
  one("REVERSE_V2", "x axes!", [](Composite& c) {
    Part x = c.in(0);
    for (const int64_t axis : c.op.ints(1))
      x = c.slice(x, normalize_axis(axis, x.rank()), -1, INT64_MIN, -1);
    return x;
  });
  one("REVERSE_SEQUENCE", "x lengths", [](Composite& c) {
    const int rank = c.op.rank(0);
    Ints order{normalize_axis(c.attrs().integer("time_axis"), rank),
               normalize_axis(c.attrs().integer("batch_axis"), rank)};
    for (int axis = 0; axis < rank; ++axis) {
      if (axis != order[0] && axis != order[1]) order.push_back(axis);
    }
    const Part turned =
        c("ReverseSequence", {c.transpose(c.in(0), order), c.cast(c.in(1), DType::kInt64)});
    Ints back(rank);
    for (int axis = 0; axis < rank; ++axis) back[order[axis]] = axis;
    return c.transpose(turned, back);
  });
  one("SCATTER_ND", "indices updates shape!", [](Composite& c) {
    const Part updates = c.in(1);
    return c("ScatterND",
             {c.filled(c.op.ints(2), 0, updates.dtype), c.cast(c.in(0), DType::kInt64), updates},
             {{"reduction", "add"}});
  });
  define("GATHER", "x indices", gather);
  one("GATHER_ND", "x indices",
      [](Composite& c) { return c("GatherND", {c.in(0), c.cast(c.in(1), DType::kInt64)}); });
  define("EMBEDDING_LOOKUP", "indices table", embed);
  define("DYNAMIC_UPDATE_SLICE", "x update start", update_slice);
  define("SPACE_TO_DEPTH DEPTH_TO_SPACE", "x", exchange_depth);
  define("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", "x block! amounts!", exchange_batch);
  one("TILE", "x repeats!",
      [](Composite& c) { return c("Tile", {c.in(0), c.ints(c.op.ints(1))}); });
  one("BROADCAST_TO", "x shape!",
      [](Composite& c) { return c("Expand", {c.in(0), c.ints(c.op.ints(1))}); });
  one("BROADCAST_ARGS", "a! b!",
      [](Composite& c) { return c.ints(broadcast_shapes(c.op.ints(0), c.op.ints(1))); });
  one("FILL", "shape! value",
      [](Composite& c) { return c("Expand", {c.reshape(c.in(1), {}), c.ints(c.op.ints(0))}); });
  one("ZEROS_LIKE", "x", [](Composite& c) { return c.filled(c.op.shape(0), 0, c.op.dtype(0)); });
  one("RANGE", "start!:number limit!:number step!:number", [](Composite& c) {
    const auto bound = [&](int input) { return c.scalar(c.op.scalar(input), c.op.dtype(0)); };
    return c("Range", {bound(0), bound(1), bound(2)});
  });
  one("ONE_HOT", "indices depth! on off", [](Composite& c) {
    const int rank = c.op.rank(0) + 1;
    const int axis = normalize_axis(c.attrs().integer("axis"), rank);
    const int64_t depth = one_integer(c.op, 1);
    const Part places = c.along(c.range(depth, {depth}), axis, rank);
    return c("Where", {c("Equal", {inserted(c, c.cast(c.in(0), DType::kInt64), axis), places}),
                       c.in(2), c.in(3)});
  });

  // These two read only a shape, and so are known before the run.
  const auto of_shape = [&](const char* name, Tensor (*value)(const OpContext&)) {
    define(name, "x", {});
    define.last().expand = nullptr;
    define.last().flops = no_flops;
    define.last().value = value;
    define.last().shapes = [value](const OpContext& op) {
      return Shapes(op.output_count, value(op).shape());
    };
  };
  of_shape("SHAPE", [](const OpContext& op) {
    return Tensor::from({op.rank(0)}, op.shape(0)).cast(op.attrs().dtype("to"));
  });
  of_shape("RANK", [](const OpContext& op) {
    return Tensor::from({}, {op.rank(0)}).cast(op.attrs().dtype("to"));
  });
}

}  // namespace opscope::tflite
