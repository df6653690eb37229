// The activations, normalisations and embeddings that ONNX Runtime's optimisers write, in the
// domain com.microsoft.
#include "graph/ops/microsoft.h"

#include <algorithm>

#include "runtime/errors.h"

namespace opscope {
namespace {

Part layer_norm(Composite& c, const Part& x, const Part& scale, const Part& bias) {
  return c("LayerNormalization", {x, scale, bias}, {{"epsilon", c.attrs().real("epsilon")}});
}

/// The simplified form does not centre its rows, and gives 0 as their mean.
Parts skip_layer_norm(Composite& c, bool simplified) {
  c.op.expect_rank(0, 1);
  expect_broadcasts_to(c.op, 1, c.op.shape(0));
  const Part sum = c("Add", {c.maybe("Add", c.in(0), c.in(simplified ? 3 : 4)), c.in(1)});
  const Part y = simplified ? normalize_rms(c, sum, c.in(2), sum.rank() - 1)
                            : layer_norm(c, sum, c.in(2), c.in(3));
  if (!c.wants(1) && !c.wants(2)) return {y, {}, {}, sum};
  Shape rows = sum.shape;
  rows.back() = 1;
  const Part mean = simplified ? c.filled(rows, 0, sum.dtype) : c.reduce("ReduceMean", sum, {-1});
  const Part variance = c.reduce("ReduceMean", c.with("Pow", c("Sub", {sum, mean}), 2), {-1});
  const Part deviation = c("Sqrt", {c.with("Add", variance, c.attrs().real("epsilon"))});
  return {y, mean, c("Reciprocal", {deviation}), sum};
}

/// Inputs 2 to 6 are three tables, a scale and a bias. In the quantized form their scales follow
/// from input 8 on, and their zero points from input 13 on.
Parts embed_layer_norm(Composite& c, bool quantized) {
  c.op.expect_rank(0, 2, 2);
  const Shape& shape = c.op.shape(0);
  if (c.op.has(1) != c.op.has(4))
    throw invalid("expected both segment_ids and segment_embedding, or neither");
  const auto values = [&](int input, const Part& rows) {
    Part stored = rows ? c("Gather", {c.in(input), rows}) : c.in(input);
    if (!quantized) return stored;
    if (!c.op.has(input + 6)) throw invalid("expected segment_embedding_scale, found none");
    c.op.expect_one_element(input + 6);
    return c("DequantizeLinear", {stored, c.in(input + 6), c.in(input + 11)});
  };
  const Part positions = !quantized && c.op.has(8) ? c.in(8) : c.range(shape[1], {1, shape[1]});
  Part sum = c("Add", {values(2, c.in(0)), values(3, positions)});
  if (c.op.has(4)) sum = c("Add", {sum, values(4, c.in(1))});
  Part lengths = c.filled({shape[0]}, 0, DType::kInt32);
  if (c.op.has(7)) {
    c.op.expect_shape(7, shape);
    lengths = c.reduce("ReduceSum", c.cast(c.with("Equal", c.in(7), 1), DType::kInt32), {1}, false);
  }
  return {layer_norm(c, sum, values(5, {}), values(6, {})), lengths, sum};
}

/// With a skip, input 3, that is as large as the input or has a value for each image and channel.
Parts skip_group_norm(Composite& c) {
  c.op.expect_rank(0, 3);
  const bool last = c.attrs().flag("channels_last");
  const auto planes = [&](const Part& x) { return last ? to_channels_first(c, x) : x; };
  const auto restored = [&](const Part& x) { return last ? to_channels_last(c, x) : x; };
  Part sum = planes(c.in(0));
  if (c.op.has(3)) {
    Shape each(sum.rank(), 1);
    std::copy_n(sum.shape.begin(), 2, each.begin());
    sum = c("Add",
            {sum, c.op.shape(3) == c.op.shape(0) ? planes(c.in(3)) : c.reshape(c.in(3), each)});
  }
  if (c.op.has(4)) c.op.expect_shape(4, {sum.size(1)});
  sum = c.maybe("Add", sum, c.along(c.in(4), 1, sum.rank()));
  Part y = c("GroupNormalization", {sum, c.cast(c.in(1), sum.dtype), c.cast(c.in(2), sum.dtype)},
             {{"num_groups", c.attrs().integer("groups")}, {"epsilon", c.attrs().real("epsilon")}});
  if (c.attrs().flag("activation")) y = c("Swish", {y});
  return {restored(y), restored(sum)};
}

Parts bias_split_gelu(Composite& c) {
  const Part x = c("Add", {c.in(0), c.in(1)});
  const int64_t half = x.size(-1) / 2;
  if (x.size(-1) % 2 != 0) throw invalid("expected an even last size, found {}", x.shape);
  return {c("Mul", {c.slice(x, -1, 0, half), c("Gelu", {c.slice(x, -1, half, 2 * half)})})};
}

Ints axes_rotated(const Part& x, int by) {
  if (x.rank() < 3) throw invalid("expected a rank of at least 3, found {}", x.shape);
  Ints order = axes_from(0, x.rank());
  std::rotate(order.begin() + 1, order.begin() + 1 + by, order.end());
  return order;
}

}  // namespace

Part to_channels_first(Composite& c, const Part& x) {
  return c.transpose(x, axes_rotated(x, x.rank() - 2));
}

Part to_channels_last(Composite& c, const Part& x) { return c.transpose(x, axes_rotated(x, 1)); }

void define_microsoft_ops(OpDefs& ops) {
  const auto add = adder(ops, kFloats, kMicrosoftDomain);
  const auto gelu = [](const char* approximate) {
    return [approximate](Composite& c) {
      return Parts{c("Gelu", {c.maybe("Add", c.in(0), c.in(1))}, {{"approximate", approximate}})};
    };
  };
  add("Gelu", "X:T -> Y:T", "", gelu("none"));
  add("BiasGelu", "X:T bias:T -> Y:T", "", gelu("none"));
  add("FastGelu", "X:T bias?:T -> Y:T", "", gelu("tanh"));
  add("QuickGelu", "X:T -> Y:T", "alpha:float=1.702", [](Composite& c) {
    return Parts{c("Swish", {c.in(0)}, {{"alpha", c.attrs().real("alpha")}})};
  });
  add("BiasSplitGelu", "X:T bias:T -> Y:T", "", bias_split_gelu);
  add("BiasAdd", "X:T bias:T skip:T -> Y:T", "",
      [](Composite& c) { return Parts{c("Add", {c("Add", {c.in(0), c.in(1)}), c.in(2)})}; });

  const std::string normalized = " -> output:T mean?:float32 inv_std_var?:float32 sum?:T";
  add("SkipLayerNormalization", "input:T skip:T gamma:T beta?:T bias?:T" + normalized,
      "epsilon:float=1e-12", [](Composite& c) { return skip_layer_norm(c, false); });
  add("SkipSimplifiedLayerNormalization", "input:T skip:T gamma:T bias?:T" + normalized,
      "epsilon:float=1e-12", [](Composite& c) { return skip_layer_norm(c, true); });
  const char* groups = "groups:int activation:int channels_last:int=1 epsilon:float=1e-5";
  add("GroupNorm", "X:T gamma:float beta:float -> Y:T", groups, skip_group_norm);
  add("SkipGroupNorm", "X:T gamma:float beta:float skip:T bias?:T -> Y:T S?:T", groups,
      skip_group_norm);

  add("EmbedLayerNormalization",
      "input_ids:int32 segment_ids?:int32 word_embedding:T position_embedding:T "
      "segment_embedding?:T "
      "gamma:T beta:T mask?:int32 position_ids?:int32 -> output:T mask_index?:int32 sum?:T",
      "epsilon:float=1e-12 mask_index_type?:int",
      [](Composite& c) { return embed_layer_norm(c, false); });
  const auto five = [](const char* suffix, const char* type) {
    return strf(
        "word_embedding{0}:{1} position_embedding{0}:{1} segment_embedding{0}?:{1} gamma{0}:{1} "
        "beta{0}:{1}",
        suffix, type);
  };
  // The quantizer copies `mask_index_type` from the float op.
  add("QEmbedLayerNormalization",
      strf("input_ids:int32 segment_ids?:int32 {} mask?:int32 {} {} -> output:T mask_index?:int32 "
           "sum?:T",
           five("", "byte"), five("_scale", "T"), five("_zero_point", "byte")),
      "epsilon:float=1e-12 mask_index_type?:int",
      [](Composite& c) { return embed_layer_norm(c, true); });

  define_microsoft_attention_ops(ops);
  define_decoder_ops(ops);
  define_microsoft_fused_ops(ops);
  define_microsoft_blocked_ops(ops);
  define_microsoft_tensor_ops(ops);
}

}  // namespace opscope
