// Normalisations and losses that are made of simpler ops.

#include "graph/composite.h"
#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

/// Scale and bias are for each channel, or in opset 18 for each group.
Parts normalize_groups(Composite& c, int64_t groups) {
  c.op.expect_rank(0, 2);
  const Part x = c.in(0);
  if (groups < 1 || x.size(1) % groups != 0)
    throw invalid("expected groups that divide {} channels, found {}", x.size(1), groups);
  const int64_t terms = c.op.shape(1) == Shape{groups} ? groups : x.size(1);
  for (const int input : {1, 2}) c.op.expect_shape(input, {terms});
  const int64_t size = product(x.shape, 1, x.rank()) / groups;
  Part y = c("LayerNormalization",
             {c.reshape(x, {x.size(0), groups, size}), c.filled({size}, 1, x.dtype)},
             {{"epsilon", c.attrs().real("epsilon")}});
  y = c.reshape(y, {x.size(0), terms, terms == 0 ? 0 : size * groups / terms});
  y = c("Add", {c("Mul", {y, c.along(c.in(1), 1, 3)}), c.along(c.in(2), 1, 3)});
  return {c.reshape(y, x.shape)};
}

Part p_norm(Composite& c, const Part& x, const Ints& axes) {
  const auto p = static_cast<double>(c.attrs().integer("p"));
  if (p < 1) throw invalid("attribute 'p': expected 1 or more, found {}", p);
  if (p <= 2) return c.reduce(p == 1 ? "ReduceL1" : "ReduceL2", x, axes);
  return c.with("Pow", c.reduce("ReduceSum", c.with("Pow", c("Abs", {x}), p), axes), 1 / p);
}

Parts lp_normalization(Composite& c) {
  const Part x = c.in(0);
  const Part norm = p_norm(c, x, {c.op.axis()});
  return {c("Where", {c.with("Equal", norm, 0), norm, c("Div", {x, norm})})};
}

/// `across_channels` and `normalize_variance` are from before opset 9.
Parts mean_variance(Composite& c) {
  Ints axes = c.attrs().integers("axes");
  if (axes.empty() || (c.attrs().flag("across_channels") && !c.attrs().has("axes")))
    axes = axes_from(0, c.op.rank(0));
  const Part centred = c("Sub", {c.in(0), c.reduce("ReduceMean", c.in(0), axes)});
  if (!c.attrs().flag("normalize_variance")) return {centred};
  const Part deviation = c("Sqrt", {c.reduce("ReduceMean", c.with("Pow", centred, 2), axes)});
  return {c("Div", {centred, c.with("Add", deviation, c.attrs().real("epsilon"))})};
}

Part root_mean_square(Composite& c, const Part& x, int axis) {
  const Part mean = c.reduce("ReduceMean", c.with("Pow", x, 2), axes_from(axis, x.rank()));
  return c("Sqrt", {c.with("Add", mean, c.attrs().real("epsilon"))});
}

Parts rms_normalization(Composite& c) {
  expect_broadcasts_to(c.op, 1, c.op.shape(0));
  const int axis = c.op.axis();
  return {normalize_rms(c, c.in(0), c.in(1), axis),
          c.wants(1) ? c("Reciprocal", {root_mean_square(c, c.in(0), axis)}) : Part{}};
}

Parts local_response(Composite& c) {
  c.op.expect_rank(0, 2);
  const Part x = c.in(0);
  const int64_t size = c.attrs().integer("size");
  const Part squares =
      c.reshape(c.with("Pow", x, 2), {x.size(0), 1, x.size(1), product(x.shape, 2, x.rank())});
  const Part mean = c("AveragePool", {squares},
                      {{"kernel_shape", Ints{size, 1}},
                       {"pads", Ints{(size - 1) / 2, 0, size / 2, 0}},
                       {"count_include_pad", 1}});
  const Part base = c.with("Add", c.with("Mul", c.reshape(mean, x.shape), c.attrs().real("alpha")),
                           c.attrs().real("bias"));
  return {c("Mul", {x, c("Exp", {c.with("Mul", c("Log", {base}), -c.attrs().real("beta"))})})};
}

Parts hardmax(Composite& c) {
  const AxisSplit split = softmax_split(c.op);
  const Part x = c.reshape(c.in(0), {split.outer, split.size, split.inner});
  const Part best = c("ArgMax", {x}, {{"axis", 1}});
  return {c.reshape(c("Equal", {best, c.range(split.size, {split.size, 1})}), c.op.shape(0))};
}

Part likelihood_loss(Composite& c, const Part& scores) {
  c.op.expect_rank(0, 2);
  Shape picked = scores.shape;
  picked.erase(picked.begin() + 1);
  c.op.expect_shape(1, picked);
  if (c.op.has(2)) c.op.expect_shape(2, {scores.size(1)});
  picked.insert(picked.begin() + 1, 1);
  Part target = c.cast(c.in(1), DType::kInt64);
  Part ignored;
  if (c.attrs().has("ignore_index")) {
    ignored =
        c("Equal", {target, c.constant(Tensor::from({}, {c.attrs().integer("ignore_index")}))});
  }
  const auto unless_ignored = [&](const Part& x) {
    return ignored ? c("Where", {ignored, c.scalar(0, x.dtype), x}) : x;
  };
  target = unless_ignored(target);
  const Part weight = unless_ignored(c.op.has(2) ? c("Gather", {c.in(2), target})
                                                 : c.filled(target.shape, 1, scores.dtype));
  const Part chosen = c("GatherElements", {scores, c.reshape(target, picked)}, {{"axis", 1}});
  Part loss = c("Mul", {unless_ignored(c("Neg", {c.reshape(chosen, target.shape)})), weight});
  const int reduction = c.attrs().choice("reduction", {"mean", "sum", "none"});
  if (reduction == 2) return loss;
  const Ints all = axes_from(0, loss.rank());
  const Part sum = c.reduce("ReduceSum", loss, all, false);
  return reduction == 1 ? sum : c("Div", {sum, c.reduce("ReduceSum", weight, all, false)});
}

}  // namespace

void define_normalization_ops(OpDefs& ops) {
  const auto add = adder(ops, kFloats);
  const char* scaled = "X:T scale:T bias:T -> Y:T";
  add("InstanceNormalization", scaled, "epsilon:float=1e-5", [](Composite& c) {
    c.op.expect_rank(0, 2);
    return normalize_groups(c, c.op.shape(0)[1]);
  });
  add("GroupNormalization", scaled, "num_groups:int epsilon:float=1e-5 stash_type:int=1",
      [](Composite& c) { return normalize_groups(c, c.attrs().integer("num_groups")); });
  const char* rms = "axis:int=-1 epsilon:float=1e-5 stash_type:int=1";
  add("RMSNormalization", "X:float scale:T -> Y:T", rms, rms_normalization);
  add("SimplifiedLayerNormalization", "X:float scale:T -> Y:T inv_std_var?:float32", rms,
      rms_normalization);
  add("LpNormalization", "X:T -> Y:T", "axis:int=-1 p:int=2", lp_normalization);
  add("GlobalLpPool", "X:T -> Y:T", "p:int=2", [](Composite& c) -> Parts {
    c.op.expect_rank(0, 2);
    return {p_norm(c, c.in(0), axes_from(2, c.op.rank(0)))};
  });
  add("MeanVarianceNormalization", "X:T -> Y:T",
      "axes:ints=0,2,3 epsilon:float=1e-9 across_channels:int=0 normalize_variance:int=1",
      mean_variance);
  add("LRN", "X:T -> Y:T", "size:int alpha:float=1e-4 beta:float=0.75 bias:float=1",
      local_response);
  add("Hardmax", "X:T -> Y:T", "axis:int=-1", hardmax);
  const char* loss = "ignore_index?:int reduction:string=mean";
  add("NegativeLogLikelihoodLoss", "input:T target:index weight?:T -> loss:T", loss,
      [](Composite& c) { return Parts{likelihood_loss(c, c.in(0))}; });
  add("SoftmaxCrossEntropyLoss", "scores:T labels:index weights?:T -> loss:T log_prob?:T", loss,
      [](Composite& c) -> Parts {
        const Part logarithms = c("LogSoftmax", {c.in(0)}, {{"axis", 1}});
        return {likelihood_loss(c, logarithms), logarithms};
      });
}

Part normalize_rms(Composite& c, const Part& x, const Part& scale, int axis) {
  const Part root = root_mean_square(c, x, axis);
  return c("Mul", {c.cast(c("Div", {x, root}), scale.dtype), scale});
}

}  // namespace opscope
