#include "graph/ops/decoders.h"

#include <bit>
#include <cmath>

#include "graph/ops/attention.h"
#include "graph/ops/microsoft.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

int weight_bits(const AttributeReader& attrs) {
  const int64_t bits = attrs.integer("bits");
  if (bits == 2 || bits == 4 || bits == 8) return static_cast<int>(bits);
  throw unsupported("attribute 'bits': expected 2, 4 or 8, found {}", bits);
}

int64_t weight_block(const AttributeReader& attrs) {
  const int64_t block = attrs.integer("block_size");
  if (block >= 16 && block <= INT32_MAX && std::has_single_bit(static_cast<std::uint64_t>(block)))
    return block;
  throw invalid("attribute 'block_size': expected a power of two from 16 on, found {}", block);
}

void expect_default(const AttributeReader& attrs, const char* name) {
  if (attrs.integer(name) != 0)
    throw unsupported("attribute '{}': expected 0, found {}", name, attrs.integer(name));
}

/// Older files hold scales and zero points as vectors.
void expect_elements(const OpContext& op, int input, const Shape& expected) {
  if (element_count(op.shape(input)) != element_count(expected)) op.expect_shape(input, expected);
}

Shapes blocked_matmul_shapes(const OpContext& op) {
  using W = BlockedWeights;
  const W w = blocked_weights(op.attrs());
  op.expect_rank(W::kA, 1);
  Shape shape = op.shape(W::kA);
  shape.back() = w.k;
  op.expect_shape(W::kA, shape);
  expect_elements(op, W::kB, {w.n, w.blocks, w.block * w.bits / 8});
  expect_elements(op, W::kScales, {w.n, w.blocks});
  if (op.has(W::kZeros)) {
    const bool is_packed = op.dtype(W::kZeros) == DType::kUInt8;
    expect_elements(op, W::kZeros, {w.n, is_packed ? w.zero_row_bytes() : w.blocks});
  }
  if (op.has(W::kGroups) && op.shape(W::kGroups) != Shape{w.blocks * w.block})
    op.expect_shape(W::kGroups, {w.k});
  if (op.has(W::kBias)) op.expect_shape(W::kBias, {w.n});
  shape.back() = w.n;
  return {shape};
}

DTypes blocked_matmul_dtypes(const TypeContext& op) {
  blocked_weights(op.attrs);
  const DType zeros = op.dtype(BlockedWeights::kZeros, DType::kUInt8);
  if (zeros != DType::kUInt8 && zeros != op.dtype(0))
    throw invalid("expected zero points of uint8 or {}, found {}", op.dtype(0), zeros);
  return {op.dtype(0)};
}

Shapes blocked_gather_shapes(const OpContext& op) {
  const BlockedTable table = blocked_table(op);
  Shape scales = table.shape;
  scales[table.block_axis] = ceil_div(scales[table.block_axis], table.block);
  is_float8(op.dtype(0)) ? expect_broadcasts_to(op, 2, scales) : op.expect_shape(2, scales);
  if (op.has(3)) {
    if (op.dtype(3) != op.dtype(0) || is_float8(op.dtype(0)))
      throw invalid("expected zero points only for integers, and of {}; found {}", op.dtype(0),
                    op.dtype(3));
    scales.back() = ceil_div(scales.back() * table.bits, 8);
    op.expect_shape(3, scales);
  }
  Shape shape = table.shape;
  shape.insert(shape.erase(shape.begin() + table.gather_axis), op.shape(1).begin(),
               op.shape(1).end());
  return {shape};
}

Shapes grouped_attention_shapes(const OpContext& op) {
  const GroupedAttention a = grouped_attention(op);
  const Shape cache{a.batch, a.kv_heads, a.present, a.size};
  return {{a.batch, a.tokens, a.heads * a.size}, cache, cache};
}

/// What only a GPU's kernels, or a quantized cache, have.
DTypes grouped_attention_dtypes(const TypeContext& op) {
  for (const char* name : {"qk_output", "sliding_window_cache"}) expect_default(op.attrs, name);
  for (const char* name : {"k_quant_type", "v_quant_type"}) {
    if (lower_case(op.attrs.text(name)) != "none")
      throw unsupported("attribute '{}': expected NONE, found '{}'", name, op.attrs.text(name));
  }
  std::size_t input = GroupedAttention::kSinks;
  for (const char* name :
       {"k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"}) {
    if (op.has(++input)) throw unsupported("expected no input '{}', found one", name);
  }
  DTypes dtypes(op.output_count, op.dtype(0));
  return dtypes;
}

/// A query sees half of the new keys on average, and all of the earlier ones.
int64_t grouped_attention_flops(const OpContext& op, const Shapes& outputs) {
  const GroupedAttention a = grouped_attention(op);
  const int64_t keys = a.causal ? a.total - a.tokens / 2 : a.total;
  return 4 * element_count(outputs[0]) * (a.window > 0 ? std::min(keys, a.window) : keys);
}

/// ONNX's op with its inputs in another order. A single position is that of the first token.
Parts offset_rotary_embedding(Composite& c) {
  expect_default(c.attrs(), "is_packed_batching");
  if (c.attrs().real("scale") != 1)
    throw unsupported("attribute 'scale': expected 1, found {}", c.attrs().real("scale"));
  c.op.expect_rank(0, 3, 4);
  c.op.expect_rank(2, 2, 2);
  const Part x = c.in(0);
  const int64_t tokens = x.size(-2);
  const int64_t turned = 2 * c.op.shape(2)[1];
  Part positions = c.in(1);
  if (positions.rank() < 2) {
    c.op.expect_one_element(1);
    positions = c("Add", {c.range(tokens, {1, tokens}), positions});
  }
  const int64_t stated = c.attrs().integer("num_heads");
  const int64_t dims = c.attrs().integer("rotary_embedding_dim");
  const int64_t half = (dims > 0 ? dims : turned) / 2;
  return {c("RotaryEmbedding",
            {x, c.slice(c.in(2), 1, 0, half), c.slice(c.in(3), 1, 0, half), positions},
            {{"interleaved", c.attrs().integer("interleaved")},
             {"num_heads", stated > 0 || turned == 0 ? stated : x.size(-1) / turned},
             {"rotary_embedding_dim", 2 * half}})};
}

}  // namespace

BlockedWeights blocked_weights(const AttributeReader& attrs) {
  expect_default(attrs, "weight_prepacked");
  BlockedWeights w{attrs.integer("K"), attrs.integer("N"), weight_block(attrs)};
  if (std::min(w.k, w.n) < 1 || std::max(w.k, w.n) > INT32_MAX)
    throw invalid("expected a positive K and N of 32 bits, found {} and {}", w.k, w.n);
  w.blocks = ceil_div(w.k, w.block);
  w.bits = weight_bits(attrs);
  return w;
}

BlockedTable blocked_table(const OpContext& op) {
  op.expect_rank(0, 1);
  BlockedTable table{op.shape(0)};
  table.gather_axis = normalize_axis(op.attrs().integer("gather_axis"), op.rank(0));
  table.block_axis = normalize_axis(op.attrs().integer("quantize_axis"), op.rank(0));
  const bool is_whole = is_float8(op.dtype(0)) && op.attrs().integer("block_size") == 0;
  table.block =
      is_whole ? std::max<int64_t>(table.shape[table.block_axis], 1) : weight_block(op.attrs());
  if (op.dtype(0) != DType::kUInt8) return table;
  table.bits = weight_bits(op.attrs());
  table.shape.back() *= 8 / table.bits;
  if (table.gather_axis != 0 || (table.bits < 8 && table.block_axis != op.rank(0) - 1)) {
    throw invalid(
        "expected uint8 data gathered along axis 0 and in blocks along the last, found {} and {}",
        table.gather_axis, table.block_axis);
  }
  return table;
}

GroupedAttention::Place GroupedAttention::place_of(int input) const {
  if (!packed) return {input, 0, (input == kQuery ? heads : kv_heads) * size};
  const int64_t first = input == kQuery ? 0 : heads + (input - kKey) * kv_heads;
  return {kQuery, first * size, (heads + 2 * kv_heads) * size};
}

int64_t GroupedAttention::keys_before(int64_t length, bool is_first) const {
  const int64_t least = is_first ? 1 : tokens;
  const int64_t most = is_first ? tokens : std::min(past + tokens, total);
  if (length >= least && length <= most) return is_first ? 0 : length - tokens;
  throw invalid("expected seqlens_k from {} to {}, for {} after a past of {}; found {}", least - 1,
                most - 1, count_of(tokens, "token"), past, length - 1);
}

void GroupedAttention::check_position(int64_t position) const {
  if (position < 0 || position >= angles)
    throw invalid("expected a position within the model's {}, found {}", angles, position);
}

GroupedAttention grouped_attention(const OpContext& op) {
  using A = GroupedAttention;
  const AttributeReader attrs = op.attrs();
  op.expect_rank(A::kQuery, 3, 3);
  A a{op.shape(0)[0], op.shape(0)[1], attrs.integer("num_heads"), attrs.integer("kv_num_heads")};
  if (a.kv_heads < 1 || a.heads < 1 || a.heads > INT32_MAX || a.heads % a.kv_heads != 0) {
    throw invalid("expected num_heads to be a multiple of kv_num_heads, found {} and {}", a.heads,
                  a.kv_heads);
  }
  if (op.has(A::kKey) != op.has(A::kValue) || op.has(A::kPastKey) != op.has(A::kPastValue))
    throw invalid("expected keys and values together, found one without the other");
  a.packed = !op.has(A::kKey);
  a.size = std::max<int64_t>(op.shape(0)[2] / (a.heads + (a.packed ? 2 * a.kv_heads : 0)), 1);
  for (const int input : {A::kQuery, A::kKey, A::kValue}) {
    if (op.has(input)) op.expect_shape(input, {a.batch, a.tokens, a.place_of(input).width});
  }
  for (const int input : {A::kPastKey, A::kPastValue}) {
    if (!op.has(input)) continue;
    op.expect_rank(input, 4, 4);
    a.past = op.shape(A::kPastKey)[2];
    op.expect_shape(input, {a.batch, a.kv_heads, a.past, a.size});
  }
  expect_elements(op, A::kLengths, {a.batch});
  op.expect_one_element(A::kTotal);
  a.total = op.ints(A::kTotal)[0];
  if (a.total < a.tokens)
    throw invalid("expected a total_sequence_length of at least {}, found {}", a.tokens, a.total);
  a.present = std::max(a.past, a.total);
  if (attrs.flag("do_rotary")) {
    if (!op.has(A::kCos) || !op.has(A::kSin))
      throw invalid("do_rotary: expected cos_cache and sin_cache, found none");
    op.expect_rank(A::kCos, 2, 2);
    a.angles = op.shape(A::kCos)[0];
    a.turned = std::min(op.shape(A::kCos)[1], a.size / 2);
    for (const int input : {A::kCos, A::kSin}) op.expect_shape(input, {a.angles, a.turned});
  }
  if (op.has(A::kPositions)) op.expect_shape(A::kPositions, {a.batch, a.tokens});
  if (op.has(A::kBias)) {
    op.expect_rank(A::kBias, 4, 4);
    const Shape& bias = op.shape(A::kBias);
    op.expect_shape(A::kBias, {bias[0] == 1 ? 1 : a.batch, bias[1] == 1 ? 1 : a.heads, a.tokens,
                               std::max(bias[3], a.total)});
  }
  if (op.has(A::kSinks)) op.expect_shape(A::kSinks, {a.heads});
  a.interleaved = attrs.flag("rotary_interleaved");
  a.causal = attrs.flag("causal");
  a.smooth = attrs.integer("smooth_softmax") == 1;
  a.window = attrs.integer("local_window_size");
  if (a.window == 0 || (a.window > 0 && !a.causal))
    throw invalid("local_window_size: expected -1, or a causal window of 1 or more, found {}",
                  a.window);
  const float scale = attrs.real("scale");
  a.scale = scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(a.size));
  a.softcap = attrs.real("softcap");
  return a;
}

void define_decoder_ops(OpDefs& ops) {
  const auto add = adder(ops, kFloats & ~only(DType::kFloat64), kMicrosoftDomain);
  OpDef& product =
      add("MatMulNBits", "A:T B:uint8 scales:T zero_points?:any g_idx?:int32 bias?:T -> Y:any",
          "K:int N:int bits:int=4 block_size:int accuracy_level:int=0 weight_prepacked:int=0",
          blocked_matmul_shapes);
  product.dtypes = blocked_matmul_dtypes;
  product.flops = [](const OpContext& op, const Shapes& outputs) {
    return 2 * element_count(outputs[0]) * op.shape(0).back();
  };

  OpDef& gather = add(
      "GatherBlockQuantized", "data:any indices:index scales:T zero_points?:any -> output:any",
      "gather_axis:int=0 quantize_axis:int=1 block_size:int=128 bits:int=4", blocked_gather_shapes);
  gather.dtypes = [](const TypeContext& op) {
    if (op.dtype(0) != DType::kUInt8 && !is_small(op.dtype(0)))
      throw invalid("expected data of uint8, int4, uint4 or float8, found {}", op.dtype(0));
    return DTypes{op.dtype(2)};
  };
  gather.flops = [](const OpContext&, const Shapes& outputs) { return element_count(outputs[0]); };

  OpDef& attention = add(
      "GroupQueryAttention",
      "query:T key?:T value?:T past_key?:T past_value?:T seqlens_k:int32 "
      "total_sequence_length!:int32 cos_cache?:T sin_cache?:T position_ids?:int64 "
      "attention_bias?:T "
      "head_sink?:T k_scales?:any v_scales?:any q_norm_weight?:any k_norm_weight?:any "
      "query_seqlens?:any -> output:any present_key?:any present_value?:any",
      "num_heads:int kv_num_heads:int scale:float=0 softcap:float=0 local_window_size:int=-1 "
      "do_rotary:int=0 rotary_interleaved:int=0 causal:int=1 smooth_softmax:int=-1 qk_output:int=0 "
      "sliding_window_cache:int=0 k_quant_type:string=NONE v_quant_type:string=NONE",
      grouped_attention_shapes);
  attention.dtypes = grouped_attention_dtypes;
  attention.flops = grouped_attention_flops;

  add("RotaryEmbedding", "input:T position_ids:int64 cos_cache:T sin_cache:T -> output:T",
      "interleaved:int=0 num_heads:int=0 rotary_embedding_dim:int=0 is_packed_batching:int=0 "
      "scale:float=1",
      offset_rotary_embedding);
}

}  // namespace opscope
