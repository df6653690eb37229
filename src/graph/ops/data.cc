// Ops that make, pick or join elements.
#include <algorithm>
#include <cmath>

#include "graph/ops/definitions.h"
#include "runtime/elements.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

Tensor constant_value(const AttributeReader& attrs) {
  if (const std::size_t count = attrs.all().entries().size(); count != 1)
    throw invalid("expected one value attribute, found {}", count);
  if (attrs.has("value_int")) return Tensor::from({}, {attrs.integer("value_int")});
  if (attrs.has("value_float")) return Tensor::from({}, {attrs.real("value_float")});
  if (attrs.has("value_ints")) {
    const Ints values = attrs.integers("value_ints");
    return Tensor::from({std::ssize(values)}, values);
  }
  if (attrs.has("value_floats")) {
    const std::vector<double> values = attrs.reals("value_floats");
    return Tensor::from({std::ssize(values)}, values).cast(DType::kFloat32);
  }
  return attrs.tensor("value");
}

Tensor shape_value(const OpContext& op) {
  const int64_t rank = op.rank(0);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(op.attrs().integer("start"));
  const int64_t end = std::max(start, bound(op.attrs().integer_or("end", rank)));
  return Tensor::from({end - start}, Ints(op.shape(0).begin() + start, op.shape(0).begin() + end));
}

DTypes fill_dtypes(const TypeContext& op) {
  const Tensor fill = op.attrs.tensor("value");
  if (fill.defined() && fill.size() != 1) {
    throw invalid("attribute 'value': expected one element, found {}", fill.type());
  }
  return {fill.defined() ? fill.dtype() : DType::kFloat32};
}

/// Without rounding or overflow, whatever the bounds.
template <class T>
std::uint64_t integer_steps(T start, T limit, T delta) {
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  const auto distance = [](T a, T b) {
    return static_cast<std::uint64_t>(std::max(a, b)) - static_cast<std::uint64_t>(std::min(a, b));
  };
  return (distance(start, limit) - 1) / distance(0, delta) + 1;
}

Shapes range_shapes(const OpContext& op) {
  const double delta = op.scalar(2);
  double count = std::ceil((op.scalar(1) - op.scalar(0)) / delta);
  with_wide_type(op.dtype(0), [&]<class T>(T) {
    const auto bound = [&](int input) {
      return load_element<T>(op.dtype(input), op.inputs[input].constant->data, 0);
    };
    if constexpr (std::is_integral_v<T>) {
      if (delta != 0) count = static_cast<double>(integer_steps(bound(0), bound(1), bound(2)));
    }
    if (delta != 0 && count < 0x1p48) return;
    throw invalid("expected a finite range, found {} to {} in steps of {}", bound(0), bound(1),
                  bound(2));
  });
  return {{static_cast<int64_t>(std::max(count, 0.0))}};
}

Shapes concat_shapes(const OpContext& op) {
  const int axis = op.axis();
  Shape result = op.shape(0);
  for (int i = 1; i < op.input_count(); ++i) {
    op.expect_rank(i, op.rank(0), op.rank(0));
    for (int d = 0; d < op.rank(0); ++d) {
      if (d != axis && op.shape(i)[d] != result[d]) {
        throw invalid("input '{}' has size {} on axis {}; expected {}", op.node->inputs[i],
                      op.shape(i)[d], d, result[d]);
      }
    }
    result[axis] += op.shape(i)[axis];
  }
  return {result};
}

Shapes gather_shapes(const OpContext& op) {
  const int axis = op.axis();
  Shape result = op.shape(0);
  result.erase(result.begin() + axis);
  result.insert(result.begin() + axis, op.shape(1).begin(), op.shape(1).end());
  return {result};
}

Shapes tile_shapes(const OpContext& op) {
  Shape result = op.ints(1);
  if (rank_of(result) != op.rank(0)) {
    throw invalid("expected {}, found {}", count_of(op.rank(0), "repeat"), result);
  }
  for (int axis = 0; axis < op.rank(0); ++axis) {
    result[axis] = element_count({result[axis], op.shape(0)[axis]});
  }
  return {result};
}

Shapes pad_shapes(const OpContext& op) {
  const bool fills = op.attrs().choice("mode", {"constant", "reflect", "edge", "wrap"}) == 0;
  if (op.has(2)) op.expect_one_element(2);
  const Ints pads = pad_amounts(op);
  Shape result = op.shape(0);
  for (int axis = 0; axis < op.rank(0); ++axis) {
    const int64_t before = pads[axis];
    const int64_t after = pads[axis + op.rank(0)];
    const int64_t kept = result[axis] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
    result[axis] += before + after;
    if (result[axis] < 0 || (!fills && kept <= 0 && result[axis] > 0)) {
      throw invalid("pads {} leave nothing of axis {}", pads, axis);
    }
  }
  return {result};
}

}  // namespace

Shapes gather_elements_shapes(const OpContext& op) {
  const int axis = op.axis();
  op.expect_rank(1, op.rank(0), op.rank(0));
  for (int d = 0; d < op.rank(0); ++d) {
    if (d != axis && op.shape(1)[d] > op.shape(0)[d]) {
      throw invalid("the indices have size {} on axis {}; expected at most {}", op.shape(1)[d], d,
                    op.shape(0)[d]);
    }
  }
  return {op.shape(1)};
}

Shapes gather_nd_shapes(const OpContext& op) {
  op.expect_rank(0, 1);
  op.expect_rank(1, 1);
  const Shape& data = op.shape(0);
  const Shape& indices = op.shape(1);
  const int64_t batch = op.attrs().integer_or("batch_dims", 0);  // ScatterND has none.
  if (batch < 0 || batch >= std::min(op.rank(0), op.rank(1)) ||
      !std::equal(data.begin(), data.begin() + batch, indices.begin())) {
    throw invalid("expected both inputs to share {} leading sizes, and to have more", batch);
  }
  if (indices.back() < 1 || indices.back() > op.rank(0) - batch) {
    throw invalid("each index has {} parts; expected 1 to {}", indices.back(), op.rank(0) - batch);
  }
  Shape result(indices.begin(), indices.end() - 1);
  result.insert(result.end(), data.begin() + batch + indices.back(), data.end());
  return {result};
}

Ints pad_sources(const OpContext& op, int axis, int64_t count) {
  const Ints pads = pad_amounts(op);
  const std::string mode = op.attrs().text("mode");
  // Negative pads crop first, and what is left is then extended.
  const int64_t first = std::max<int64_t>(-pads[axis], 0);
  const int64_t size = op.shape(0)[axis] - first - std::max<int64_t>(-pads[axis + op.rank(0)], 0);
  const auto source = [&](int64_t at) -> int64_t {
    if (at >= 0 && at < size) return first + at;
    if (mode == "edge") return first + std::clamp<int64_t>(at, 0, size - 1);
    if (mode == "wrap") return first + (at % size + size) % size;
    if (mode != "reflect") return -1;
    const int64_t period = std::max<int64_t>(2 * (size - 1), 1);
    return first + std::min(std::abs(at) % period, period - std::abs(at) % period);
  };
  Ints sources(count);
  for (int64_t i = 0; i < count; ++i) sources[i] = source(i - pads[axis] - first);
  return sources;
}

Ints pad_amounts(const OpContext& op) {
  const std::optional<Ints> given = op.ints("pads", 1);
  if (!given) throw invalid("expected 'pads' as an input or an attribute, found neither");
  const Ints axes = op.has(3) ? op.ints(3) : axes_from(0, op.rank(0));
  if (given->size() != 2 * axes.size()) {
    throw invalid("expected {} pads, found {}", 2 * axes.size(), *given);
  }
  Ints pads(2 * op.shape(0).size());
  for (std::size_t i = 0; i < given->size(); ++i) {
    const int64_t pad = (*given)[i];
    if (pad < INT32_MIN || pad > INT32_MAX) throw invalid("expected 32-bit pads, found {}", pad);
    const int axis = normalize_axis(axes[i % axes.size()], op.rank(0));
    pads[i < axes.size() ? axis : axis + op.rank(0)] = pad;
  }
  return pads;
}

void define_data_ops(OpDefs& ops) {
  ops.push_back({
      .name = "Constant",
      .signature = "-> output:any",
      .attrs = "value?:tensor value_float?:float value_floats?:floats value_int?:int "
               "value_ints?:ints",
      .dtypes = [](const TypeContext& op) { return DTypes{constant_value(op.attrs).dtype()}; },
      .value = [](const OpContext& op) { return constant_value(op.attrs()); },
  });
  ops.push_back({.name = "Shape",
                 .signature = "data:any -> shape:int64",
                 .attrs = "start:int=0 end?:int",
                 .value = shape_value});
  ops.push_back({
      .name = "Size",
      .signature = "data:any -> size:int64",
      .value = [](const OpContext& op) { return Tensor::from({}, {element_count(op.shape(0))}); },
  });

  const auto add = [&](const char* name, const char* signature, const char* attrs,
                       decltype(OpDef::shapes) shapes) -> OpDef& {
    return ops.emplace_back(OpDef{.name = name,
                                  .signature = signature,
                                  .attrs = attrs,
                                  .shapes = std::move(shapes),
                                  .flops = no_flops});
  };
  add("ConstantOfShape", "input!:index -> output:any", "value?:tensor", [](const OpContext& op) {
    return Shapes{op.ints(0)};
  }).dtypes = fill_dtypes;
  add("Range", "start!:T limit!:T delta!:T -> output:T", "stash_type:int=1", range_shapes).types =
      kNumbers;
  add("Concat", "inputs*:T -> result:T", "axis:int", concat_shapes);
  add("Gather", "data:T indices:index -> output:T", "axis:int=0", gather_shapes).types |=
      kSmallTypes;
  add("GatherElements", "data:T indices:index -> output:T", "axis:int=0", gather_elements_shapes);
  add("GatherND", "data:T indices:index -> output:T", "batch_dims:int=0", gather_nd_shapes);
  add("Tile", "input:T repeats!:index -> output:T", "", tile_shapes);
  add("Pad", "data:T pads?!:index constant_value?:T axes?!:index -> output:T",
      "mode:string=constant pads?:ints value:float=0", pad_shapes);
  add("Trilu", "input:T k?:index -> output:T", "upper:int=1", [](const OpContext& op) {
    op.expect_rank(0, 2);
    if (op.has(1)) op.expect_one_element(1);
    return same_shape(op);
  });
  add("NonZero", "X:any -> Y:int64", "", nullptr);
}

}  // namespace opscope
