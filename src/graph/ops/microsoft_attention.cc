// The forms of attention in the domain com.microsoft.
#include <cmath>

#include "graph/ops/attention.h"
#include "graph/ops/microsoft.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

/// From each sequence's end, or its end and its start; or from 0 and 1 for each key, or for each
/// query and key.
Part padding_mask(Composite& c, const Part& given, int64_t batch, int64_t queries, int64_t keys) {
  Part mask = c.cast(given, DType::kInt64);
  if (mask.rank() == 4) {  // As large as the longest sequence, in both directions.
    mask = c.slice(c.slice(mask, 2, keys - queries, keys), 3, 0, keys);
  }
  if (mask.rank() > 1) {
    const Part allowed = c.with("Greater", mask, 0);
    return c.reshape(allowed,
                     {mask.size(0), 1, mask.rank() == 2 ? 1 : mask.size(-2), mask.size(-1)});
  }
  // The longest form goes on, after the ends, with offsets into packed tokens.
  const int64_t length = mask.size(0);
  if (length != batch && length != 2 * batch && length != 3 * batch + 2) {
    throw invalid("expected a mask of {}, {} or {} positions, found {}", batch, 2 * batch,
                  3 * batch + 2, length);
  }
  const auto test = [&](const char* comparison, int64_t first) {
    return c(comparison, {c.range(keys, {keys}),
                          c.reshape(c.slice(mask, 0, first, first + batch), {batch, 1, 1, 1})});
  };
  return c.maybe("And", test("Less", 0),
                 length == 2 * batch ? test("GreaterOrEqual", batch) : Part{});
}

/// The keys up to each query's own place, which follows `past` others. The last query sees all the
/// keys, as in ONNX Runtime; that differs only if there are more new keys than queries.
Part earlier_keys(Composite& c, int64_t queries, int64_t keys, int64_t past) {
  const Part is_last = c("Equal", {c.range(queries, {queries, 1}), c.ints({queries - 1})});
  return c("Or", {c("LessOrEqual", {key_distances(c, queries, keys), c.ints({past})}), is_last});
}

/// The heads side by side, and their scores before the softmax.
Parts attend_heads(Composite& c, const Parts& qkv, const Part& padding, const Part& bias,
                   int64_t past) {
  for (const char* name : {"do_rotary", "past_present_share_buffer"}) {
    if (c.attrs().is_set(name)) throw unsupported("attribute '{}': expected 0, found 1", name);
  }
  const Part& q = qkv[0];
  const int64_t keys = qkv[1].size(2);
  Part mask;
  if (padding) {
    mask = additive_mask(c, padding_mask(c, padding, q.size(0), q.size(2), keys),
                         c.attrs().real("mask_filter_value"), q.dtype);
  }
  if (c.attrs().flag("unidirectional")) {
    mask = c("Where", {earlier_keys(c, q.size(2), keys, past), mask ? mask : c.scalar(0, q.dtype),
                       c.scalar(std::numeric_limits<float>::lowest(), q.dtype)});
  }
  const Attended result =
      attend(c, q, qkv[1], qkv[2], mask ? c.maybe("Add", mask, bias) : bias, false);
  return {join_heads(c, result.output), result.scores[2]};
}

/// For the inputs that only a decoder with one buffer for all its steps has.
void expect_no_input(const Composite& c, int input, const char* name) {
  if (c.op.has(input))
    throw unsupported("expected no {}, found '{}'", name, c.op.node->inputs[input]);
}

/// `projected` holds q, k and v side by side, and `past` holds k and v one above the other.
Parts packed_attention(Composite& c, const Part& projected, const Part& padding, const Part& past,
                       const Part& bias) {
  const Ints sizes = c.attrs().integers_or("qkv_hidden_sizes", Ints(3, projected.size(-1) / 3));
  Parts qkv = c.several(3, "Split", {projected, c.ints(sizes)}, {{"axis", -1}});
  for (Part& each : qkv) each = split_heads(c, each, c.attrs().integer("num_heads"));
  Parts present;
  for (const int i : {0, 1}) {
    Part& own = qkv[1 + i];
    if (past) own = c.concat({c("Gather", {past, c.scalar(i, DType::kInt64)}), own}, 2);
    present.push_back(c("Unsqueeze", {own, c.ints({0})}));
  }
  return {attend_heads(c, qkv, padding, bias, past ? past.size(3) : 0)[0],
          c.wants(1) ? c.concat(present, 0) : Part{}};
}

/// Query, key and value. An input of rank 5 holds those from its own on, along axis 3.
Parts unpacked_inputs(Composite& c) {
  Parts qkv;
  for (int input = 0; std::ssize(qkv) < 3; ++input) {
    if (!c.op.has(input)) throw invalid("expected a key and a value, apart or packed");
    const Part x = c.in(input);
    if (x.rank() != 5) {
      c.op.expect_rank(input, 3, input == 0 ? 3 : 4);
      qkv.push_back(x);
      continue;
    }
    c.op.expect_shape(input, {x.size(0), x.size(1), x.size(2), 3 - input, x.size(4)});
    for (int i = 0; i < 3 - input; ++i)
      qkv.push_back(
          c.reshape(c.slice(x, 3, i, i + 1), {x.size(0), x.size(1), x.size(2) * x.size(4)}));
  }
  return qkv;
}

Parts multi_head_attention(Composite& c) {
  expect_no_input(c, 8, "past_sequence_length");
  expect_no_input(c, 9, "cache_indirection");
  Parts qkv = unpacked_inputs(c);
  int64_t first = 0;
  for (int i = 0; i < 3; ++i) {
    Part& x = qkv[i];
    if (c.op.has(3) && x.rank() == 3) {
      x = c("Add", {x, c.slice(c.in(3), 0, first, first + x.size(2))});
      first += x.size(2);
    }
    x = split_heads(c, x, c.attrs().integer("num_heads"));
    if (i > 0 && c.op.has(5 + i)) x = c.concat({c.in(5 + i), x}, 2);
  }
  const Parts result = attend_heads(c, qkv, c.in(4), c.in(5), c.op.has(6) ? c.op.shape(6)[2] : 0);
  return {result[0], qkv[1], qkv[2], result[1]};
}

/// T5's: near distances have a bucket each, and far ones share the rest on a logarithmic scale.
int64_t distance_bucket(int64_t distance, int64_t buckets, int64_t farthest) {
  const int64_t near = buckets / 2;
  if (distance < near) return distance;
  const auto ratio = [&](int64_t far) {
    return std::log(static_cast<float>(far) / static_cast<float>(near));
  };
  const float beyond = ratio(distance) / ratio(farthest) * static_cast<float>(buckets - near);
  return std::min(near + static_cast<int64_t>(beyond), buckets - 1);
}

/// The table's shape is [buckets, heads], but its elements lie head by head.
Parts relative_position_bias(Composite& c) {
  c.op.expect_rank(0, 2, 2);
  for (const int input : {1, 2}) c.op.expect_one_element(input);
  const int64_t queries = c.op.ints(1)[0];
  const int64_t keys = c.op.ints(2)[0];
  const Shape shape{1, c.op.shape(0)[1], queries, keys};
  byte_count({DType::kInt64, {queries, keys}});
  const bool both_ways = c.attrs().flag("is_bidirectional");
  const int64_t each_way = c.op.shape(0)[0] / (both_ways ? 2 : 1);
  const int64_t farthest = c.attrs().integer("max_distance");
  if (each_way < 2 || farthest <= each_way / 2 || queries < 1 || keys < 1) {
    throw invalid(
        "expected 2 buckets or more each way, a max_distance above half their number, "
        "and positive lengths; found {}, {}, {} and {}",
        each_way, farthest, queries, keys);
  }
  Ints buckets;
  for (int64_t distance = 1 - queries; distance < keys; ++distance) {
    buckets.push_back(distance <= 0 ? distance_bucket(-distance, each_way, farthest)
                      : both_ways   ? each_way + distance_bucket(distance, each_way, farthest)
                                    : 0);
  }
  const Part places = c("Add", {key_distances(c, queries, keys), c.ints({queries - 1})});
  const Part table = c.reshape(c.in(0), {shape[1], c.op.shape(0)[0]});
  return {c.reshape(c("Gather", {table, c("Gather", {c.ints(buckets), places})}, {{"axis", 1}}),
                    shape)};
}

}  // namespace

void define_microsoft_attention_ops(OpDefs& ops) {
  const auto add = adder(ops, kFloats, kMicrosoftDomain);
  const std::string heads =
      "num_heads:int unidirectional:int=0 mask_filter_value:float=-10000 scale?:float";
  const std::string packed = heads +
                             " qkv_hidden_sizes?:ints do_rotary:int=0 rotary_embedding_dim?:int "
                             "past_present_share_buffer:int=0";
  add("Attention",
      "input:T weights:T bias?:T mask_index?:index past?:T attention_bias?:T "
      "past_sequence_length?:int32 -> output:T present?:T",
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
        const Part bias = c.in(2);
        return packed_attention(c, c("Add", {c.cast(y, bias.dtype), bias}), c.in(5), c.in(8), {});
      });
  add("MultiHeadAttention",
      "query:T key?:T value?:T bias?:T key_padding_mask?:index attention_bias?:T past_key?:T "
      "past_value?:T past_sequence_length?:int32 cache_indirection?:int32 -> output:T "
      "present_key?:T present_value?:T qk?:T",
      heads, multi_head_attention);
  add("RelativePositionBias", "bias_table:T query_length!:int64 key_length!:int64 -> output:T",
      "max_distance:int is_bidirectional:int=0", relative_position_bias);
}

}  // namespace opscope
