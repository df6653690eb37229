// Attention, and the other ops of language models.
#include "graph/ops/attention.h"

#include <cmath>

#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

/// What `is_causal`, the window and the padding leave to each query. Empty if that is everything.
Part allowed_keys(Composite& c, int64_t queries, int64_t keys) {
  const Part lengths = c.op.has(6) ? c.reshape(c.in(6), {c.op.shape(0)[0], 1, 1, 1}) : Part{};
  Part allowed = lengths ? c("Less", {c.range(keys, {keys}), lengths}) : Part{};
  const auto limit = [&](const char* comparison, int64_t bound) {
    const Part first = lengths ? c.with("Sub", lengths, static_cast<double>(queries))
                               : c.ints({c.op.has(4) ? c.op.shape(4)[2] : 0});
    const Part distances = c("Sub", {key_distances(c, queries, keys), first});
    allowed = c.maybe("And", c(comparison, {distances, c.ints({bound})}), allowed);
  };
  if (c.attrs().flag("is_causal")) limit("LessOrEqual", 0);
  if (const int64_t size = c.attrs().integer("right_window_size"); size >= 0)
    limit("LessOrEqual", size);
  if (const int64_t size = c.attrs().integer("left_window_size"); size >= 0)
    limit("GreaterOrEqual", -size);
  return allowed;
}

/// Whether an additive mask leaves a query no key, with a last size of 1.
Part closed_rows(Composite& c, const Part& mask) {
  const Part open = c("Where", {c.with("Equal", mask, -INFINITY), c.scalar(0, DType::kFloat32),
                                c.scalar(1, DType::kFloat32)});
  return c.with("Equal", c.reduce("ReduceSum", open, {-1}), 0);
}

Parts attention(Composite& c) {
  const Part q = split_heads(c, c.in(0), c.attrs().integer_or("q_num_heads", 0));
  const auto with_past = [&](int input, int past) {
    const Part fresh = split_heads(c, c.in(input), c.attrs().integer_or("kv_num_heads", 0));
    return c.op.has(past) ? c.concat({c.in(past), fresh}, 2) : fresh;
  };
  const Part k = with_past(1, 4);
  const Part v = with_past(2, 5);
  Part mask = c.in(3);
  if (mask) {
    mask = mask.dtype == DType::kBool ? additive_mask(c, mask, -INFINITY, q.dtype)
                                      : c.cast(mask, q.dtype);
    if (const int64_t missing = k.size(2) - mask.size(-1); missing > 0)
      mask = c("Pad", {mask, c.ints({0, missing}), c.scalar(-INFINITY, q.dtype), c.ints({-1})});
  }
  if (const Part allowed = allowed_keys(c, q.size(2), k.size(2)))
    mask = c.maybe("Add", additive_mask(c, allowed, -INFINITY, q.dtype), mask);
  const bool guard = c.op.has(3) || c.op.has(6) || c.attrs().has("left_window_size");
  const Attended result = attend(c, q, k, v, mask, guard);
  const int64_t mode = c.attrs().integer("qk_matmul_output_mode");
  if (mode < 0 || mode > 3) throw invalid("qk_matmul_output_mode: expected 0 to 3, found {}", mode);
  const Part& scores = result.scores[mode];
  return {c.op.rank(0) == 3 ? join_heads(c, result.output) : result.output, k, v,
          c.wants(3) ? c.reshape(scores, {q.size(0), q.size(1), q.size(2), k.size(2)}) : Part{}};
}

Parts rotary_embedding(Composite& c) {
  const Part x = split_heads(c, c.in(0), c.attrs().integer_or("num_heads", 0));
  const int64_t stated = c.attrs().integer("rotary_embedding_dim");
  const int64_t turned = stated == 0 ? x.size(3) : stated;
  if (turned < 0 || turned > x.size(3) || turned % 2 != 0)
    throw invalid("expected an even size to rotate, of at most {}, found {}", x.size(3), turned);
  const int64_t half = turned / 2;
  const auto angles = [&](int input) {
    const Part table = c.op.has(3) ? c("Gather", {c.in(input), c.in(3)}) : c.in(input);
    return c.reshape(table, {table.size(0), 1, x.size(2), half});
  };
  const Part cos = angles(1);
  const Part sin = angles(2);
  const bool interleaved = c.attrs().flag("interleaved");
  const Part a = interleaved ? c.slice(x, 3, 0, turned, 2) : c.slice(x, 3, 0, half);
  const Part b = interleaved ? c.slice(x, 3, 1, turned, 2) : c.slice(x, 3, half, turned);
  const auto piece = [&](const Part& values) {
    return c("Unsqueeze", {values, c.ints({interleaved ? 4 : 3})});
  };
  const Part pairs = c.concat({piece(c("Sub", {c("Mul", {cos, a}), c("Mul", {sin, b})})),
                               piece(c("Add", {c("Mul", {sin, a}), c("Mul", {cos, b})}))},
                              interleaved ? 4 : 3);
  Part y = c.reshape(pairs, {x.size(0), x.size(1), x.size(2), turned});
  if (turned < x.size(3)) y = c.concat({y, c.slice(x, 3, turned, x.size(3))}, 3);
  return {c.op.rank(0) == 3 ? join_heads(c, y) : y};
}

Parts causal_conv(Composite& c) {
  for (const int input : {0, 1}) c.op.expect_rank(input, 3, 3);
  const Part x = c.in(0);
  const int64_t dilation = c.attrs().integer("dilation");
  const Shape state{x.size(0), x.size(1), element_count({c.op.shape(1)[2] - 1, dilation})};
  if (c.op.has(3)) c.op.expect_shape(3, state);
  const Part whole = c.concat({c.op.has(3) ? c.in(3) : c.filled(state, 0, x.dtype), x}, 2);
  Part y = x.size(2) == 0 ? x
                          : c("Conv", {whole, c.in(1), c.in(2)},
                              {{"group", x.size(1)}, {"dilations", Ints{dilation}}});
  if (c.attrs().choice("activation", {"none", "silu", "swish"}) > 0) y = c("Swish", {y});
  return {y, c.slice(whole, 2, x.size(2), whole.size(2))};
}

Shapes linear_attention_shapes(const OpContext& op) {
  const LinearAttention a = linear_attention(op);
  return {{a.batch, a.tokens, element_count({a.output_heads, a.value_size})},
          {a.batch, a.state_heads, a.key_size, a.value_size},
          {a.batch, a.tokens, a.state_heads, a.key_size, a.value_size}};
}

DTypes linear_attention_dtypes(const TypeContext& op) {
  const DType state = op.dtype(3, op.dtype(0));
  return {op.dtype(0), state, state};
}

}  // namespace

Part split_heads(Composite& c, const Part& x, int64_t heads) {
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || heads < 1 || x.size(2) % heads != 0) {
    throw invalid(
        "expected rank 4, or rank 3 and a number of heads that divides its last size; found {} and "
        "{} heads",
        x.shape, heads);
  }
  return c.transpose(c.reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), {0, 2, 1, 3});
}

Part join_heads(Composite& c, const Part& x) {
  return c.reshape(c.transpose(x, {0, 2, 1, 3}), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

Part additive_mask(Composite& c, const Part& allowed, double otherwise, DType dtype) {
  return c("Where", {allowed, c.scalar(0, dtype), c.scalar(otherwise, dtype)});
}

Part key_distances(Composite& c, int64_t queries, int64_t keys) {
  return c("Sub", {c.range(keys, {keys}), c.range(queries, {queries, 1})});
}

Attended attend(Composite& c, const Part& q, const Part& k, const Part& v, const Part& mask,
                bool guard) {
  const int64_t heads = q.size(1);
  const int64_t groups = k.size(1);
  if (groups == 0 || heads % groups != 0)
    throw invalid("expected a multiple of the keys' {} heads in the queries, found {}", groups,
                  heads);
  const auto grouped = [&](const Part& x) {
    if (groups == heads || x.rank() < 3) return x;
    const int64_t own = x.size(-3);
    const Shape split = own == heads ? Shape{groups, heads / groups} : Shape{own, 1};
    return c.reshape(x, {x.rank() > 3 ? x.size(0) : 1, split[0], split[1], x.size(-2), x.size(-1)});
  };
  const Shape all{q.size(0), heads, q.size(2), k.size(2)};
  if (mask && broadcast_shapes(all, mask.shape) != all)
    throw invalid("expected a mask that broadcasts to {}, found {}", all, mask.shape);
  const float given = c.attrs().real_or("scale", 0);
  const double scale = given != 0 ? given : 1 / std::sqrt(static_cast<double>(q.size(3)));
  Attended result;
  auto& [raw, capped, masked, weights] = result.scores;
  raw = c.with("Mul", c("MatMul", {grouped(q), grouped(c.transpose(k, {0, 1, 3, 2}))}), scale);
  const float cap = c.attrs().real_or("softcap", 0);
  capped = cap > 0 ? c.with("Mul", c("Tanh", {c.with("Div", raw, cap)}), cap) : raw;
  masked = c.maybe("Add", capped, grouped(mask));
  weights = c("Softmax", {masked});
  Part output = c("MatMul", {weights, grouped(c.cast(v, q.dtype))});
  if (guard && mask) {
    // The mask alone decides, so that a NaN from q or k stays one. Clearing the output, rather than
    // the weights, leaves the two products as the pattern that is fused.
    const Part closed = closed_rows(c, grouped(mask));
    for (Part* rows : {&weights, &output})
      *rows = c("Where", {closed, c.scalar(0, q.dtype), *rows});
  }
  result.output = c.reshape(output, {q.size(0), heads, q.size(2), v.size(3)});
  return result;
}

LinearAttention linear_attention(const OpContext& op) {
  for (const int input : {0, 1, 2}) op.expect_rank(input, 3, 3);
  LinearAttention a{op.shape(0)[0], op.shape(0)[1], op.attrs().integer("q_num_heads"),
                    op.attrs().integer("kv_num_heads")};
  const int64_t stated = op.attrs().integer("v_num_heads");
  a.state_heads = stated == 0 ? a.key_heads : stated;
  a.output_heads = std::max(a.query_heads, a.state_heads);
  if (std::min({a.query_heads, a.key_heads, a.state_heads}) < 1 ||
      a.output_heads % a.key_heads != 0 ||
      (stated != 0 && (a.query_heads != a.key_heads || stated < a.key_heads))) {
    throw invalid("expected q or v to have a multiple of kv_num_heads, found {}, {} and {}",
                  a.query_heads, stated, a.key_heads);
  }
  a.key_size = op.shape(0)[2] / a.query_heads;
  a.value_size = op.shape(2)[2] / a.state_heads;
  const auto expect_width = [&](int input, int64_t width) {
    op.expect_shape(input, {a.batch, a.tokens, width});
  };
  expect_width(0, element_count({a.query_heads, a.key_size}));
  expect_width(1, element_count({a.key_heads, a.key_size}));
  expect_width(2, element_count({a.state_heads, a.value_size}));
  if (op.has(3)) op.expect_shape(3, {a.batch, a.state_heads, a.key_size, a.value_size});
  const int rule = op.attrs().choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  if (op.has(4) != (rule < 2) || op.has(5) != (rule % 2 == 0))
    throw invalid(
        "expected decay with a gated rule and beta with a delta rule, and neither otherwise");
  if (op.has(4) && op.shape(4) != Shape{a.batch, a.tokens, a.state_heads})
    expect_width(4, element_count({a.state_heads, a.key_size}));
  if (op.has(5) && op.shape(5) != Shape{a.batch, a.tokens, 1}) expect_width(5, a.state_heads);
  return a;
}

void define_attention_ops(OpDefs& ops) {
  const auto add = adder(ops, kFloats);
  add("Attention",
      "Q:T K:T V:float attn_mask?:any past_key?:T past_value?:float nonpad_kv_seqlen?:int64 -> "
      "Y:T present_key?:T present_value?:any qk_matmul_output?:T",
      "is_causal:int=0 kv_num_heads?:int q_num_heads?:int qk_matmul_output_mode:int=0 scale?:float "
      "softcap:float=0 softmax_precision?:int left_window_size:int=-1 right_window_size:int=-1",
      attention)
      .dtypes = [](const TypeContext& op) {
    return DTypes{op.dtype(0), op.dtype(0), op.dtype(2), op.dtype(0)};
  };
  add("RotaryEmbedding", "X:T cos_cache:T sin_cache:T position_ids?:int64 -> Y:T",
      "interleaved:int=0 num_heads?:int rotary_embedding_dim:int=0", rotary_embedding);
  add("CausalConvWithState", "input:T weight:T bias?:T past_state?:T -> output:T present_state?:T",
      "activation:string=none dilation:int=1", causal_conv);
  add("SwiGLU", "A:T B:T -> Y:T", "alpha:float=1", [](Composite& c) {
    return Parts{c("Mul", {c("Swish", {c.in(0)}, c.attrs().all()), c.in(1)})};
  });
  add("GeGLU", "A:T B:T -> Y:T", "approximate:string=none", [](Composite& c) {
    return Parts{c("Mul", {c("Gelu", {c.in(0)}, c.attrs().all()), c.in(1)})};
  });
  add("LinearAttention",
      "query:T key:T value:T past_state?:float decay?:T beta?:T -> output:T present_state?:any "
      "states?:any",
      "q_num_heads:int kv_num_heads:int v_num_heads:int=0 update_rule:string=gated_delta "
      "scale:float=0 "
      "chunk_size:int=64",
      linear_attention_shapes)
      .dtypes = linear_attention_dtypes;
}

}  // namespace opscope
