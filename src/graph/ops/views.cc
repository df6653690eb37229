// Ops that only rearrange elements. Each is a rule for strides, and needs no kernel of its own.
#include <algorithm>

#include "graph/functions.h"
#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

Shapes reshape_shapes(const OpContext& op) {
  const Ints asked = op.ints(1);
  Shape result = asked;
  int open = -1;
  for (int axis = 0; axis < rank_of(result); ++axis) {
    if (result[axis] == 0 && !op.attrs().flag("allowzero")) {
      if (axis >= op.rank(0))
        throw invalid("shape {} copies axis {}, which is missing", asked, axis);
      result[axis] = op.shape(0)[axis];
    } else if (result[axis] == -1 && open < 0) {
      open = axis;
      result[axis] = 1;
    } else if (result[axis] < 0) {
      throw invalid("expected a shape of sizes and at most one -1, found {}", asked);
    }
  }
  // Beside a size of 0, any size would fit. As in ONNX Runtime, the other axes then decide.
  const bool empty = open >= 0 && op.attrs().flag("allowzero") && element_count(result) == 0 &&
                     element_count(op.shape(0)) == 0;
  const auto elements = [&](Shape shape) {
    if (empty) std::erase(shape, 0);
    return element_count(shape);
  };
  const int64_t count = elements(op.shape(0));
  const int64_t known = elements(result);
  if (open >= 0 ? known == 0 || count % known != 0 : known != count) {
    throw invalid("expected a shape for {}, found {}", count_of(empty ? 0 : count, "element"),
                  asked);
  }
  if (open >= 0) result[open] = count / known;
  return {result};
}

Shapes flatten_shapes(const OpContext& op) {
  const int axis = op.attrs().integer("axis") == op.rank(0) ? op.rank(0) : op.axis();
  return {{product(op.shape(0), 0, axis), product(op.shape(0), axis, op.rank(0))}};
}

Shapes squeeze_shapes(const OpContext& op) {
  const Ints axes = op.ints("axes", 1).value_or(Ints{});
  std::vector<bool> listed(op.rank(0));
  for (const int64_t axis : axes)
    listed[normalize_axis(axis, op.rank(0))] = true;  // It may repeat.
  Shape result;
  for (int axis = 0; axis < op.rank(0); ++axis) {
    const int64_t size = op.shape(0)[axis];
    if (listed[axis] && size != 1) throw invalid("axis {} has size {}; expected 1", axis, size);
    if (axes.empty() ? size != 1 : !listed[axis]) result.push_back(size);
  }
  return {result};
}

Shapes unsqueeze_shapes(const OpContext& op) {
  const std::optional<Ints> axes = op.ints("axes", 1);
  if (!axes) throw invalid("expected 'axes' as an input or an attribute, found neither");
  Shape result;
  auto next = op.shape(0).begin();
  for (const bool added : axis_mask(*axes, op.rank(0) + rank_of(*axes))) {
    result.push_back(added ? 1 : *next++);
  }
  return {result};
}

Ints permuted(const OpContext& op, const Ints& values) {
  if (!op.attrs().has("perm")) return {values.rbegin(), values.rend()};
  const Ints order = op.attrs().integers("perm");
  if (order.size() != values.size()) {
    throw invalid("perm {} lists {} axes; expected {}", order, order.size(), values.size());
  }
  axis_mask(order, op.rank(0));
  Ints result;
  for (const int64_t axis : order) result.push_back(values[normalize_axis(axis, op.rank(0))]);
  return result;
}

struct SliceAxis {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
};

SliceAxis slice_axis(int64_t size, int64_t start, int64_t end, int64_t step) {
  if (step == 0) throw invalid("a step is 0; expected a positive or negative one");
  if (size == 0) return {};
  step = std::clamp(step, -size, size);
  // To ONNX Runtime and tf2onnx, the largest integer means no end, whichever way the slice goes.
  if (step < 0 && (end == INT32_MAX || end == INT64_MAX)) end = -size - 1;
  if (start < 0) start += size;
  if (end < 0) end += size;
  const int64_t last = step > 0 ? size : size - 1;
  start = std::clamp<int64_t>(start, 0, last);
  end = std::clamp<int64_t>(end, step > 0 ? 0 : -1, last);
  const int64_t count = step > 0 ? ceil_div(end - start, step) : ceil_div(start - end, -step);
  return count > 0 ? SliceAxis{start, step, count} : SliceAxis{};
}

std::vector<SliceAxis> slice_axes(const OpContext& op) {
  const std::optional<Ints> starts = op.ints("starts", 1);
  const std::optional<Ints> ends = op.ints("ends", 2);
  if (!starts || !ends) throw invalid("expected 'starts' and 'ends' as inputs or attributes");
  const std::size_t count = starts->size();
  const Ints axes = op.ints("axes", 3).value_or(axes_from(0, rank_of(*starts)));
  const Ints steps = op.has(4) ? op.ints(4) : Ints(count, 1);
  if (ends->size() != count || axes.size() != count || steps.size() != count) {
    throw invalid("expected lists of one length, found starts {}, ends {}, axes {} and steps {}",
                  *starts, *ends, axes, steps);
  }
  axis_mask(axes, op.rank(0));
  std::vector<SliceAxis> result;
  for (const int64_t size : op.shape(0)) result.push_back({0, 1, size});
  for (std::size_t i = 0; i < count; ++i) {
    const int axis = normalize_axis(axes[i], op.rank(0));
    result[axis] = slice_axis(op.shape(0)[axis], (*starts)[i], (*ends)[i], steps[i]);
  }
  return result;
}

Shapes slice_shapes(const OpContext& op) {
  Shape result;
  for (const SliceAxis& axis : slice_axes(op)) result.push_back(axis.count);
  return {result};
}

std::optional<View> slice_view(const OpContext& op, const Shapes& /*outputs*/, int /*index*/) {
  View view;
  for (const SliceAxis& axis : slice_axes(op)) {
    const int64_t stride = op.strides(0)[view.strides.size()];
    view.offset += axis.start * stride;
    view.strides.push_back(axis.step * stride);
  }
  return view;
}

Shapes split_shapes(const OpContext& op) {
  const int axis = op.axis();
  const int64_t total = op.shape(0)[axis];
  const int parts = op.output_count;
  if (const int64_t stated = op.attrs().integer_or("num_outputs", parts); stated != parts) {
    throw invalid("num_outputs is {}; expected {}, the number of outputs", stated, parts);
  }
  Ints sizes = op.ints("split", 1).value_or(Ints{});
  if (sizes.empty()) {
    if (op.opset < 18 && total % parts != 0) {
      throw invalid("axis {} has size {}; expected a multiple of {}", axis, total, parts);
    }
    sizes.assign(parts, ceil_div(total, parts));
    sizes.back() = total - sizes[0] * (parts - 1);
  }
  int64_t left = total;
  for (const int64_t size : sizes) left = size < 0 || size > left ? -1 : left - size;
  if (rank_of(sizes) != parts || left != 0) {
    throw invalid("expected {} that add up to {}, found {}", count_of(parts, "size"), total, sizes);
  }
  Shapes result(parts, op.shape(0));
  for (int i = 0; i < parts; ++i) result[i][axis] = sizes[i];
  return result;
}

std::optional<View> split_view(const OpContext& op, const Shapes& outputs, int index) {
  const int axis = op.axis();
  View view{op.strides(0)};
  for (int i = 0; i < index; ++i) view.offset += outputs[i][axis] * view.strides[axis];
  return view;
}

}  // namespace

int64_t no_flops(const OpContext& /*op*/, const Shapes& /*outputs*/) { return 0; }

DTypes input_dtypes(const TypeContext& op) {
  DTypes dtypes(op.inputs.size());
  for (std::size_t i = 0; i < dtypes.size(); ++i) dtypes[i] = op.dtype(i);
  return dtypes;
}

Shapes input_shapes(const OpContext& op) {
  Shapes shapes(op.output_count);
  for (int i = 0; i < op.output_count; ++i) shapes[i] = op.shape(i);
  return shapes;
}

std::optional<View> each_input_as_it_is(const OpContext& op, const Shapes& /*outputs*/, int index) {
  return View{op.strides(index)};
}

std::optional<View> reshaped_view(const OpContext& op, const Shapes& outputs, int index) {
  std::optional<Strides> strides = reshape_strides(op.shape(0), op.strides(0), outputs[index]);
  if (!strides) return std::nullopt;
  return View{std::move(*strides)};
}

void define_view_ops(OpDefs& ops) {
  const auto add = [&](const char* name, const char* signature, const char* attrs,
                       Shapes (*shapes)(const OpContext&), decltype(OpDef::view) view) {
    ops.push_back({.name = name,
                   .signature = signature,
                   .attrs = attrs,
                   .shapes = shapes,
                   .view = view,
                   .flops = no_flops});
  };
  // ONNX Runtime writes the last two around the nodes that a GPU leaves to the CPU.
  for (const char* name : {"Identity", "MemcpyFromHost", "MemcpyToHost"})
    add(name, "input:T -> output:T", "", same_shape, reshaped_view);
  add("Reshape", "data:T shape!:index -> reshaped:T", "allowzero:int=0", reshape_shapes,
      reshaped_view);
  add("Flatten", "input:T -> output:T", "axis:int=1", flatten_shapes, reshaped_view);
  add("Squeeze", "data:T axes?!:index -> squeezed:T", "axes?:ints", squeeze_shapes, reshaped_view);
  add("Unsqueeze", "data:T axes?!:index -> expanded:T", "axes?:ints", unsqueeze_shapes,
      reshaped_view);
  add("Slice", "data:T starts?!:index ends?!:index axes?!:index steps?!:index -> output:T",
      "starts?:ints ends?:ints axes?:ints", slice_shapes, slice_view);
  add("DynamicSlice", "data:T starts!:index ends!:index axes?!:index -> output:T", "", slice_shapes,
      slice_view);
  add("Split", "input:T split?!:index -> outputs*:T", "axis:int=0 split?:ints num_outputs?:int",
      split_shapes, split_view);
  add(
      "Transpose", "data:T -> transposed:T", "perm?:ints",
      [](const OpContext& op) { return Shapes{permuted(op, op.shape(0))}; },
      [](const OpContext& op, const Shapes&, int) {
        return std::optional(View{permuted(op, op.strides(0))});
      });
  add(
      "Expand", "input:T shape!:index -> output:T", "",
      [](const OpContext& op) { return Shapes{broadcast_shapes(op.shape(0), op.ints(1))}; },
      [](const OpContext& op, const Shapes& outputs, int) {
        return std::optional(View{broadcast_strides(op.shape(0), op.strides(0), outputs[0])});
      });
  ops.push_back({
      .name = std::string(kFunctionResults),
      .domain = "opscope",
      .signature = "values*:any -> results*:any",
      .shapes = input_shapes,
      .dtypes = input_dtypes,
      .view = each_input_as_it_is,
      .views_each_input = true,
      .flops = no_flops,
  });
}

}  // namespace opscope
