// Ops that reduce or normalise along axes.
#include <algorithm>
#include <numeric>

#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

bool is_family(const OpContext& op, std::string_view prefix) {
  return lower_case(op.node->op).starts_with(prefix);
}

Shapes reduce_shapes(const OpContext& op) {
  const std::vector<bool> reduced = reduced_axes(op);
  const bool keeps = is_family(op, "global") || op.attrs().flag("keepdims");
  Shape result;
  for (int axis = 0; axis < op.rank(0); ++axis) {
    const int64_t size = op.shape(0)[axis];
    if (reduced[axis] && size == 0 && is_family(op, "arg")) {
      throw invalid("axis {} is empty; expected at least one element", axis);
    }
    if (!reduced[axis] || keeps) result.push_back(reduced[axis] ? 1 : size);
  }
  return {result};
}

Shapes layer_norm_shapes(const OpContext& op) {
  for (const int input : {1, 2}) {
    if (op.has(input)) expect_broadcasts_to(op, input, op.shape(0));
  }
  Shape statistics = op.shape(0);
  std::fill(statistics.begin() + op.axis(), statistics.end(), 1);
  Shapes result(op.output_count, statistics);
  result[0] = op.shape(0);
  return result;
}

/// Before opset 14, more outputs than one mean training, and the batch's own statistics are the
/// last two. With `spatial` 0, every element of an image has its own.
Shapes batch_norm_shapes(const OpContext& op) {
  if (op.output_count > (op.opset < 14 ? 5 : op.attrs().flag("training_mode") ? 3 : 1)) {
    throw unsupported("expected one output, or up to three with training_mode; found {}",
                      op.output_count);
  }
  op.expect_rank(0, 1);
  const bool spatial = op.attrs().flag("spatial") || op.rank(1) <= 1;
  const Shape terms = op.rank(0) == 1 ? Shape{1}
                      : spatial       ? Shape{op.shape(0)[1]}
                                      : Shape(op.shape(0).begin() + 1, op.shape(0).end());
  for (int input = 1; input < op.input_count(); ++input) {
    if (op.shape(input) != terms) {
      throw invalid("input '{}' has shape {}; expected {}, a value for each {}",
                    op.node->inputs[input], op.shape(input), terms,
                    spatial ? "channel" : "element of an image");
    }
  }
  return {op.shape(0), terms, terms, terms, terms};
}

DTypes batch_norm_dtypes(const TypeContext& op) {
  DTypes dtypes(op.output_count, op.dtype(3));
  dtypes[0] = op.dtype(0);
  return dtypes;
}

template <int64_t kEach>
int64_t flops_for_each(const OpContext& /*op*/, const Shapes& outputs) {
  return kEach * element_count(outputs[0]);
}

}  // namespace

std::vector<bool> reduced_axes(const OpContext& op) {
  if (is_family(op, "arg")) return axis_mask({op.axis()}, op.rank(0));
  std::vector<bool> all(op.rank(0), !op.attrs().is_set("noop_with_empty_axes"));
  if (is_family(op, "global")) {
    op.expect_rank(0, 2);
    all[0] = all[1] = false;
  }
  const Ints axes = op.ints("axes", 1).value_or(Ints{});
  if (!axes.empty()) all.assign(op.rank(0), false);
  for (const int64_t axis : axes) {
    // ONNX Runtime lets an axis repeat, and lets a scalar have one.
    if (op.rank(0) > 0 || (axis != 0 && axis != -1)) all[normalize_axis(axis, op.rank(0))] = true;
  }
  return all;
}

Ints axes_from(int first, int rank) {
  Ints axes(rank - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

AxisSplit split_at(const Shape& shape, int axis) {
  return {product(shape, 0, axis), shape[axis], product(shape, axis + 1, rank_of(shape))};
}

int softmax_axis(const OpContext& op) {
  return op.opset < 13 && !op.attrs().has("axis") ? normalize_axis(1, op.rank(0)) : op.axis();
}

AxisSplit softmax_split(const OpContext& op) {
  const AxisSplit split = split_at(op.shape(0), softmax_axis(op));
  if (op.opset >= 13) return split;
  return {split.outer, split.size * split.inner, 1};  // Older opsets flatten to a matrix.
}

void define_reduction_ops(OpDefs& ops) {
  const auto add = [&](std::string_view names, OpDef definition) {
    for (const std::string_view name : split(names, ' ')) {
      definition.name = name;
      ops.push_back(definition);
    }
  };
  OpDef reduce{.signature = "data:T axes?!:index -> reduced:T",
               .types = kNumbers,
               .attrs = "axes?:ints keepdims:int=1 noop_with_empty_axes:int=0",
               .shapes = reduce_shapes};
  add("ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum "
      "ReduceLogSumExp",
      reduce);
  reduce.types = kAnyType;
  add("ReduceMax ReduceMin", reduce);
  add("GlobalAveragePool GlobalMaxPool",
      {.signature = "X:T -> Y:T", .types = kFloats, .shapes = reduce_shapes});
  add("ArgMax ArgMin", {.signature = "data:number -> reduced:int64",
                        .attrs = "axis:int=0 keepdims:int=1 select_last_index:int=0",
                        .shapes = reduce_shapes});
  add("CumSum CumProd", {.signature = "x:T axis!:index -> y:T",
                         .types = kNumbers,
                         .attrs = "exclusive:int=0 reverse:int=0",
                         .shapes = [](const OpContext& op) {
                           op.expect_one_element(1);
                           normalize_axis(op.ints(1)[0], op.rank(0));
                           return same_shape(op);
                         }});
  add("LogCumSumExp", {.signature = "X:T -> Y:T",
                       .types = kFloats,
                       .attrs = "axis:int=0",
                       .shapes = [](const OpContext& op) {
                         op.axis();
                         return same_shape(op);
                       }});
  add("Softmax LogSoftmax", {.signature = "input:T -> output:T",
                             .types = kFloats,
                             .attrs = "axis:int=-1",
                             .shapes =
                                 [](const OpContext& op) {
                                   softmax_split(op);
                                   return same_shape(op);
                                 },
                             .flops = flops_for_each<5>});
  add("LayerNormalization",
      {.signature = "X:T Scale:T B?:T -> Y:T Mean?:float32 InvStdDev?:float32",
       .types = kFloats,
       .attrs = "axis:int=-1 epsilon:float=1e-5 stash_type:int=1",
       .shapes = layer_norm_shapes,
       .flops = flops_for_each<8>});
  add("BatchNormalization",
      {.signature = "X:T scale:float B:float mean:float var:float -> Y:T statistics?*:any",
       .types = kFloats,
       .attrs = "epsilon:float=1e-5 momentum:float=0.9 spatial:int=1 training_mode:int=0",
       .shapes = batch_norm_shapes,
       .dtypes = batch_norm_dtypes,
       .flops = flops_for_each<2>});
}

}  // namespace opscope
