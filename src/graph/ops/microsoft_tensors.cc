// The ops of com.microsoft that exporters write where ONNX has, or once had, no op of its own.
#include "graph/ops/microsoft.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

/// |a|² + |b|² - 2 a·b, so that no tensor has an element for each pair and feature.
Parts pairwise_distances(Composite& c) {
  for (const int input : {0, 1}) c.op.expect_rank(input, 2, 2);
  const bool takes_root = c.attrs().choice("metric", {"sqeuclidean", "euclidean"}) == 1;
  const Part a = c.in(0);
  const Part b = c.transpose(c.in(1), {1, 0});
  const Part norms =
      c("Add", {c.reduce("ReduceSumSquare", a, {1}), c.reduce("ReduceSumSquare", b, {0})});
  const Part squares = c("Relu", {c("Sub", {norms, c.with("Mul", c("MatMul", {a, b}), 2)})});
  return {takes_root ? c("Sqrt", {squares}) : squares};
}

/// Axis `dim` comes to count the windows, and a new last axis runs along each.
Parts unfold_tensor(Composite& c) {
  const Part x = c.in(0);
  const int axis = normalize_axis(c.attrs().integer("dim"), x.rank());
  const int64_t size = c.attrs().integer("size");
  const int64_t step = c.attrs().integer("step");
  if (size < 1 || size > x.size(axis) || step < 1) {
    throw invalid("expected a size of 1 to {} and a positive step, found {} and {}", x.size(axis),
                  size, step);
  }
  const int64_t count = (x.size(axis) - size) / step + 1;
  const Part places =
      c("Add", {c("Mul", {c.range(count, {count, 1}), c.ints({step})}), c.range(size, {size})});
  Ints order;
  for (int i = 0; i <= x.rank(); ++i) {
    if (i != axis + 1) order.push_back(i);
  }
  order.push_back(axis + 1);
  return {c.transpose(c("Gather", {x, places}, {{"axis", axis}}), order)};
}

Parts transposed_conv_with_pads(Composite& c) {
  Attributes attrs = c.attrs().all();
  if (c.op.has(2)) attrs.set("pads", c.op.ints(2));
  return {c("ConvTranspose", {c.in(0), c.in(1), c.in(3)}, attrs)};
}

/// For an input that decides a shape, whose values a Reshape node would hide.
Part reshaped_constant(Composite& c, int input, const Shape& shape) {
  const Tensor value = c.op.inputs[input].constant->dense();
  return c.constant(Tensor::borrow(value.dtype(), shape, value.raw_data()).clone());
}

/// Its inputs may be vectors of one element.
Parts range_of_vectors(Composite& c) {
  const auto scalar = [&](int input) {
    if (!c.op.has(input)) return c.scalar(1, c.op.dtype(0));
    c.op.expect_one_element(input);
    return reshaped_constant(c, input, {});
  };
  return {c("Range", {scalar(0), scalar(1), scalar(2)})};
}

Shapes crop_and_resize_shapes(const OpContext& op) {
  op.expect_rank(0, 4, 4);
  op.expect_rank(1, 2, 2);
  const int64_t count = op.shape(1)[0];
  op.expect_shape(1, {count, 4});
  op.expect_shape(2, {count});
  op.expect_shape(3, {2});
  op.attrs().choice("mode", {"bilinear", "nearest"});
  const Ints sizes = op.ints(3);
  return {{count, op.shape(0)[1], sizes[0], sizes[1]}};
}

Shapes inverse_shapes(const OpContext& op) {
  expect_square_matrices(op);
  return same_shape(op);
}

}  // namespace

void define_microsoft_tensor_ops(OpDefs& ops) {
  const auto any = adder(ops, kAnyType, kMicrosoftDomain);
  const auto standard = [](const char* name) {
    return [name](Composite& c) { return Parts{c(name, {c.in(0), c.in(1)}, c.attrs().all())}; };
  };
  any("GatherND", "data:T indices:index -> output:T", "", standard("GatherND"));
  any("Trilu", "X:T k?:int64 -> Y:T", "upper:int=1", standard("Trilu"));
  any("ExpandDims", "X:T axis!:int32 -> Y:T", "", [](Composite& c) {
    c.op.expect_one_element(1);
    return Parts{c("Unsqueeze", {c.in(0), c.ints(c.op.ints(1))})};
  });
  any("Pad", "data:T pads!:int64 value?:T -> output:T", "mode:string=constant", [](Composite& c) {
    return Parts{c("Pad",
                   {c.in(0), reshaped_constant(c, 1, {element_count(c.op.shape(1))}), c.in(2)},
                   c.attrs().all())};
  });
  any("UnfoldTensor", "input:T -> output:T", "size:int dim:int=-1 step:int=1", unfold_tensor);
  adder(ops, kNumbers, kMicrosoftDomain)("Range", "start!:T limit!:T delta?!:T -> Y:T", "",
                                         range_of_vectors);
  any("MatMulInteger16", "A:int16 B:int16 -> Y:int32", "", [](Composite& c) {
    return Parts{c("MatMul", {c.cast(c.in(0), DType::kInt32), c.cast(c.in(1), DType::kInt32)})};
  });

  const auto real = adder(ops, kFloats, kMicrosoftDomain);
  real("GridSample", "X:T grid:T -> Y:T",
       "align_corners:int=0 mode:string=bilinear padding_mode:string=zeros",
       standard("GridSample"));
  real("CDist", "A:T B:T -> C:T", "metric:string=sqeuclidean", pairwise_distances);
  real("ConvTransposeWithDynamicPads", "X:T W:T pads?!:int64 B?:T -> Y:T",
       "kernel_shape?:ints group:int=1 auto_pad:string=NOTSET dilations?:ints output_padding?:ints "
       "strides?:ints",
       transposed_conv_with_pads);
  real("CropAndResize", "X:T rois:T batch_indices:int32 crop_size!:int32 -> Y:T",
       "extrapolation_value:float=0 mode:string=bilinear", crop_and_resize_shapes);
  real("Inverse", "X:T -> Y:T", "", inverse_shapes);
  const DTypeSet words = kIndices | only(DType::kUInt32) | only(DType::kUInt64) |
                         only(DType::kFloat32) | only(DType::kFloat64);
  adder(ops, words, kMicrosoftDomain)("MurmurHash3", "X:T -> Y:any", "positive:int=1 seed:int=0",
                                      same_shape)
      .dtypes = [](const TypeContext& op) {
    return DTypes{op.attrs.flag("positive") ? DType::kUInt32 : DType::kInt32};
  };
  ops.push_back({.name = "Unique",
                 .domain = kMicrosoftDomain,
                 .signature = "x:T -> y:T idx:int64 counts:int64",
                 .types = kFloats});
}

}  // namespace opscope
