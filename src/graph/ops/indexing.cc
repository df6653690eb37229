// Ops that place, rank or select elements by their values or by given indices.
#include <cmath>

#include "graph/composite.h"
#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

Shapes scatter_elements_shapes(const OpContext& op) {
  scatter_reduction(op);
  op.expect_shape(2, gather_elements_shapes(op)[0]);
  return same_shape(op);
}

Shapes scatter_nd_shapes(const OpContext& op) {
  scatter_reduction(op);
  op.expect_rank(1, 1);
  if (op.shape(1).back() == 0) {  // An index of no parts stands for the whole tensor.
    Shape updates(op.shape(1).begin(), op.shape(1).end() - 1);
    updates.insert(updates.end(), op.shape(0).begin(), op.shape(0).end());
    op.expect_shape(2, updates);
  } else {
    op.expect_shape(2, gather_nd_shapes(op)[0]);
  }
  return same_shape(op);
}

Shapes tensor_scatter_shapes(const OpContext& op) {
  op.attrs().choice("mode", {"linear", "circular"});
  op.expect_rank(1, op.rank(0), op.rank(0));
  const int axis = op.axis();
  if (axis == 0) throw invalid("expected an axis after the batch's, found 0");
  Shape update = op.shape(0);
  update[axis] = std::min(update[axis], op.shape(1)[axis]);
  op.expect_shape(1, update);
  if (op.has(2)) op.expect_shape(2, {update[0]});
  return same_shape(op);
}

Shapes top_k_shapes(const OpContext& op) {
  if (op.has(1)) op.expect_one_element(1);
  const int64_t k = op.has(1) ? op.ints(1)[0] : op.attrs().integer_or("k", -1);
  Shape shape = op.shape(0);
  int64_t& size = shape[op.axis()];
  if (k < 0 || k > size) throw invalid("expected k from 0 to {}, found {}", size, k);
  size = k;
  return {shape, shape};
}

Shapes reverse_sequence_shapes(const OpContext& op) {
  op.expect_rank(0, 2);
  const int64_t batch = op.attrs().integer("batch_axis");
  const int64_t time = op.attrs().integer("time_axis");
  if (std::min(batch, time) != 0 || std::max(batch, time) != 1)
    throw invalid("expected batch_axis and time_axis to be 0 and 1, found {} and {}", batch, time);
  op.expect_shape(1, {op.shape(0)[batch]});
  return same_shape(op);
}

Parts one_hot(Composite& c) {
  const double given = c.op.scalar(1);
  if (!(given >= 1 && given < 0x1p48))
    throw invalid("expected a depth of 1 or more, found {}", given);
  const auto depth = static_cast<int64_t>(given);
  c.op.expect_shape(2, {2});
  const int rank = c.op.rank(0) + 1;
  const int axis = normalize_axis(c.attrs().integer("axis"), rank);
  Part at = c("Unsqueeze", {c.cast(c.in(0), DType::kInt64), c.ints({axis})});
  at = c("Where", {c.with("Less", at, 0), c("Add", {at, c.ints({depth})}), at});
  const Part hot = c("Equal", {at, c.along(c.range(depth, {depth}), axis, rank)});
  return {c("Where", {hot, c.slice(c.in(2), 0, 1, 2), c.slice(c.in(2), 0, 0, 1)})};
}

Parts eye_like(Composite& c) {
  c.op.expect_rank(0, 2, 2);
  const Shape& shape = c.op.shape(0);
  const Part offsets =
      c("Sub", {c.range(shape[1], {1, shape[1]}), c.range(shape[0], {shape[0], 1})});
  return {c("Equal", {offsets, c.ints({c.attrs().integer("k")})})};
}

Parts center_crop_pad(Composite& c) {
  const Ints axes = c.attrs().integers_or("axes", axes_from(0, c.op.rank(0)));
  c.op.expect_shape(1, {std::ssize(axes)});
  Ints pads(2 * axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int64_t more =
        element_count({c.op.ints(1)[i]}) - c.op.shape(0)[normalize_axis(axes[i], c.op.rank(0))];
    pads[i] = more / 2;
    pads[i + axes.size()] = more - more / 2;
  }
  return {c("Pad", {c.in(0), c.ints(pads), {}, c.ints(axes)})};
}

Parts move_blocks(Composite& c, bool to_space) {
  c.op.expect_rank(0, 4, 4);
  const Part x = c.in(0);
  const int64_t block = c.attrs().integer("blocksize");
  const int64_t area = element_count({block, block});
  if (block < 1 || (to_space ? x.size(1) % area != 0 : x.size(2) % block + x.size(3) % block != 0))
    throw invalid("blocksize {} does not divide the input", block);
  const int64_t n = x.size(0);
  const int64_t depth = to_space ? x.size(1) / area : x.size(1);
  const int64_t h = to_space ? x.size(2) : x.size(2) / block;
  const int64_t w = to_space ? x.size(3) : x.size(3) / block;
  const bool depth_last = c.attrs().choice("mode", {"DCR", "CRD"}) == 0;
  if (to_space) {
    const Part y =
        depth_last ? c.transpose(c.reshape(x, {n, block, block, depth, h, w}), {0, 3, 4, 1, 5, 2})
                   : c.transpose(c.reshape(x, {n, depth, block, block, h, w}), {0, 1, 4, 2, 5, 3});
    return {c.reshape(y, {n, depth, h * block, w * block})};
  }
  const Part y = c.transpose(c.reshape(x, {n, depth, h, block, w, block}),
                             depth_last ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4});
  return {c.reshape(y, {n, depth * area, h, w})};
}

Shapes tf_idf_shapes(const OpContext& op) {
  op.expect_rank(0, 1, 2);
  const Ints indexes = op.attrs().integers("ngram_indexes");
  const auto [least, most] = std::minmax_element(indexes.begin(), indexes.end());
  if (indexes.empty() || *least < 0 || *most > INT32_MAX)
    throw invalid("attribute 'ngram_indexes': expected positions in the output, found {}", indexes);
  Shape shape = op.shape(0);
  shape.back() = *most + 1;
  return {shape};
}

}  // namespace

Reduction scatter_reduction(const OpContext& op) {
  if (!op.attrs().has_or_defaults("reduction")) return Reduction::kReplace;
  return static_cast<Reduction>(
      op.attrs().choice("reduction", {"none", "add", "mul", "max", "min", "mean"}));
}

DTypes stated_or_first_dtype(const TypeContext& op) {
  return {op.attrs.has_or_defaults("dtype") ? op.attrs.dtype("dtype") : op.dtype(0)};
}

void define_indexing_ops(OpDefs& ops) {
  const std::size_t first = ops.size();
  const auto add = adder(ops, kAnyType);
  const char* scatter = "data:T indices:index updates:T -> output:T";
  add("ScatterElements", scatter, "axis:int=0 reduction:string=none", scatter_elements_shapes);
  add("Scatter", scatter, "axis:int=0", scatter_elements_shapes);
  add("ScatterND", scatter, "reduction:string=none", scatter_nd_shapes);
  add("TensorScatter", "past_cache:T update:T write_indices?:int64 -> present_cache:T",
      "axis:int=-2 mode:string=linear", tensor_scatter_shapes);
  add("TopK", "X:T K?!:index -> Values:T Indices?:int64",
      "axis:int=-1 largest:int=1 sorted:int=1 k?:int", top_k_shapes)
      .types = kNumbers;
  add("ReverseSequence", "input:T sequence_lens:index -> Y:T", "batch_axis:int=1 time_axis:int=0",
      reverse_sequence_shapes);
  add("OneHot", "indices:number depth!:number values:T -> output:T", "axis:int=-1", one_hot);
  add("EyeLike", "input:any -> output:any", "dtype?:dtype k:int=0", eye_like).dtypes =
      stated_or_first_dtype;
  add("CenterCropPad", "input:T shape!:index -> output:T", "axes?:ints", center_crop_pad);
  add("DepthToSpace", "input:T -> output:T", "blocksize:int mode:string=DCR",
      [](Composite& c) { return move_blocks(c, true); });
  add("SpaceToDepth", "input:T -> output:T", "blocksize:int mode:string=DCR",
      [](Composite& c) { return move_blocks(c, false); });
  add("TfIdfVectorizer", "X:index -> Y:float32",
      "mode:string min_gram_length:int max_gram_length:int max_skip_count:int ngram_counts:ints "
      "ngram_indexes:ints pool_int64s:ints weights?:floats",
      tf_idf_shapes);

  // These have shapes that only their results tell.
  ops.push_back({.name = "Compress",
                 .signature = "input:T condition:bool -> output:T",
                 .attrs = "axis?:int"});
  ops.push_back({.name = "Unique",
                 .signature = "X:T -> Y:T indices?:int64 inverse_indices?:int64 counts?:int64",
                 .attrs = "axis?:int sorted:int=1"});
  ops.push_back({.name = "NonMaxSuppression",
                 .signature =
                     "boxes:float32 scores:float32 max_output_boxes_per_class?:int64 "
                     "iou_threshold?:float32 score_threshold?:float32 -> selected_indices:int64",
                 .attrs = "center_point_box:int=0"});
  for (std::size_t i = first; i < ops.size(); ++i) ops[i].flops = no_flops;
}

}  // namespace opscope
