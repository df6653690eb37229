// The ops of the domain com.microsoft that ONNX Runtime's optimisers write.
#include "graph/ops/attention.h"
#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

constexpr float kEpsilon = 1e-12F;

Part layer_norm(Composite& c, const Part& x, int scale) {
  return c("LayerNormalization", {x, c.in(scale), c.in(scale + 1)},
           {{"epsilon", c.attrs().real("epsilon", kEpsilon)}});
}

Part skipped(Composite& c, int bias) {
  return c("Add", {c.maybe("Add", c.in(0), c.in(bias)), c.in(1)});
}

Parts embed_layer_norm(Composite& c) {
  c.op.expect_rank(0, 2, 2);
  const Shape& shape = c.op.shape(0);
  const Part positions = c.op.has(8) ? c.in(8) : c.range(shape[1], {1, shape[1]});
  Part sum = c("Add", {c("Gather", {c.in(2), c.in(0)}), c("Gather", {c.in(3), positions})});
  if (c.op.has(4)) sum = c("Add", {sum, c("Gather", {c.in(4), c.in(1)})});
  const Part lengths = c.op.has(7) ? c.reduce("ReduceSum", c.in(7), {1}, false)
                                   : c.filled({shape[0]}, 0, DType::kInt32);
  return {layer_norm(c, sum, 5), lengths, sum};
}

/// From each sequence's end, or its end and its start; or from 0 and 1 for each key, or for each
/// query and key.
Part padding_mask(Composite& c, const Part& given, int64_t batch, int64_t keys) {
  const Part mask = c.cast(given, DType::kInt64);
  if (mask.rank() > 1) {
    const Part allowed = c.with("Greater", mask, 0);
    return c.reshape(allowed, {mask.size(0), 1, mask.rank() == 2 ? 1 : mask.size(-2), keys});
  }
  const bool has_starts = mask.size(0) == 2 * batch;
  const Part bounds = c.reshape(mask, {has_starts ? 2 : 1, batch, 1, 1, 1});
  const auto test = [&](const char* comparison, int row) {
    return c(comparison, {c.range(keys, {keys}),
                          c.reshape(c.slice(bounds, 0, row, row + 1), {batch, 1, 1, 1})});
  };
  return c.maybe("And", test("Less", 0), has_starts ? test("GreaterOrEqual", 1) : Part{});
}

Part attend_heads(Composite& c, const Parts& qkv, const Part& padding, Part bias) {
  for (const char* name : {"do_rotary", "past_present_share_buffer"}) {
    if (c.attrs().flag(name)) throw unsupported("attribute '{}': expected 0, found 1", name);
  }
  const Part& q = qkv[0];
  const int64_t keys = qkv[1].size(2);
  if (padding) {
    const Part allowed = padding_mask(c, padding, q.size(0), keys);
    bias = c.maybe("Add",
                   additive_mask(c, allowed, c.attrs().real("mask_filter_value", -10000), q.dtype),
                   bias);
  }
  if (c.attrs().flag("unidirectional")) {
    const Part allowed =
        c("LessOrEqual", {key_distances(c, q.size(2), keys), c.ints({keys - q.size(2)})});
    bias = c.maybe("Add", additive_mask(c, allowed, -std::numeric_limits<float>::max(), q.dtype),
                   bias);
  }
  return join_heads(c, attend(c, q, qkv[1], qkv[2], bias, false).output);
}

/// `projected` holds q, k and v side by side, and `past` holds k and v one above the other.
Parts packed_attention(Composite& c, const Part& projected, const Part& padding, const Part& past,
                       const Part& bias) {
  const Ints sizes = c.attrs().integers("qkv_hidden_sizes", Ints(3, projected.size(-1) / 3));
  Parts qkv = c.several(3, "Split", {projected, c.ints(sizes)}, {{"axis", -1}});
  for (Part& each : qkv) each = split_heads(c, each, c.attrs().integer("num_heads"));
  Parts present;
  for (const int i : {0, 1}) {
    Part& own = qkv[1 + i];
    if (past) own = c.concat({c("Gather", {past, c.scalar(i, DType::kInt64)}), own}, 2);
    present.push_back(c("Unsqueeze", {own, c.ints({0})}));
  }
  return {attend_heads(c, qkv, padding, bias), c.wants(1) ? c.concat(present, 0) : Part{}};
}

Parts multi_head_attention(Composite& c) {
  c.op.expect_rank(0, 3, 3);
  Parts qkv;
  int64_t first = 0;
  for (int i = 0; i < 3; ++i) {
    Part x = c.in(i);
    if (c.op.has(3) && x.rank() == 3) {
      x = c("Add", {x, c.slice(c.in(3), 0, first, first + x.size(2))});
      first += x.size(2);
    }
    x = split_heads(c, x, c.attrs().integer("num_heads"));
    qkv.push_back(i > 0 && c.op.has(5 + i) ? c.concat({c.in(5 + i), x}, 2) : x);
  }
  return {attend_heads(c, qkv, c.in(4), c.in(5)), qkv[1], qkv[2]};
}

Parts fused_matmul(Composite& c) {
  const auto operand = [&](int input, const std::string& letter) {
    if (c.attrs().flag("transBatch" + letter))
      throw unsupported("attribute 'transBatch{}': expected 0, found 1", letter);
    Part x = c.in(input);
    if (!c.attrs().flag("trans" + letter) || x.rank() < 2) return x;
    Ints order(x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) order[axis] = axis;
    std::swap(order.back(), order[x.rank() - 2]);
    return c.transpose(x, order);
  };
  const Part y = c("MatMul", {operand(0, "A"), operand(1, "B")});
  const float alpha = c.attrs().real("alpha", 1);
  return {alpha == 1 ? y : c.with("Mul", y, alpha)};
}

}  // namespace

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
  add("QuickGelu", "X:T -> Y:T", "alpha?:float", [](Composite& c) {
    return Parts{c("Swish", {c.in(0)}, {{"alpha", c.attrs().real("alpha", 1.702F)}})};
  });
  add("FusedMatMul", "A:T B:T -> Y:T",
      "alpha?:float transA?:int transB?:int transBatchA?:int transBatchB?:int", fused_matmul);

  const std::string normalized = " -> output:T mean?:float32 inv_std_var?:float32 sum?:T";
  add("SkipLayerNormalization", "input:T skip:T gamma:T beta?:T bias?:T" + normalized,
      "epsilon?:float", [](Composite& c) -> Parts {
        const Part sum = skipped(c, 4);
        return {layer_norm(c, sum, 2), {}, {}, sum};
      });
  add("SkipSimplifiedLayerNormalization", "input:T skip:T gamma:T bias?:T" + normalized,
      "epsilon?:float", [](Composite& c) -> Parts {
        const Part sum = skipped(c, 3);
        return {
            normalize_rms(c, sum, c.in(2), normalize_axis(-1, sum.rank()), kEpsilon), {}, {}, sum};
      });
  add("EmbedLayerNormalization",
      "input_ids:int32 segment_ids?:int32 word_embedding:T position_embedding:T "
      "segment_embedding?:T "
      "gamma:T beta:T mask?:int32 position_ids?:int32 -> output:T mask_index?:int32 sum?:T",
      "epsilon?:float mask_index_type?:int", embed_layer_norm);

  const std::string heads =
      "num_heads:int unidirectional?:int mask_filter_value?:float scale?:float";
  const std::string packed = heads +
                             " qkv_hidden_sizes?:ints do_rotary?:int rotary_embedding_dim?:int "
                             "past_present_share_buffer?:int";
  add("Attention",
      "input:T weights:T bias?:T mask_index?:index past?:T attention_bias?:T -> output:T "
      "present?:T",
      packed, [](Composite& c) {
        const Part projected = c.maybe("Add", c("MatMul", {c.in(0), c.in(1)}), c.in(2));
        return packed_attention(c, projected, c.in(3), c.in(4), c.in(5));
      });
  add("QAttention",
      "input:byte weight:byte bias:T input_scale:T weight_scale:T mask_index?:index "
      "input_zero_point?:byte weight_zero_point?:byte past?:T -> output:T present?:T",
      packed, [](Composite& c) {
        const Part y =
            scaled_integer_matmul(c, {c.in(0), c.in(3), c.in(6)}, {c.in(1), c.in(4), c.in(7)});
        return packed_attention(c, c("Add", {y, c.in(2)}), c.in(5), c.in(8), {});
      });
  add("MultiHeadAttention",
      "query:T key:T value:T bias?:T key_padding_mask?:index attention_bias?:T past_key?:T "
      "past_value?:T -> output:T present_key?:T present_value?:T",
      heads, multi_head_attention);
}

}  // namespace opscope
