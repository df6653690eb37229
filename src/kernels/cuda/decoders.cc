// RotaryEmbedding and GroupQueryAttention.
#include "graph/ops/decoders.h"

#include "kernels/cuda/attention.h"
#include "kernels/rotary.h"

namespace opscope::cuda {
namespace {

using Gqa = GroupedAttention;

KernelOrReason prepare_rotary(const KernelRequest& request) {
  if (auto reason = not_floats(request)) return *reason;
  const std::optional<RotaryForm> form = rotary_form(request);
  if (!form) return kNotEachPosition;
  const Shape& shape = request.shape(0);
  const Shape& table = request.shape(form->cos);
  const int64_t tokens = shape[shape.size() - 2];
  Rotate body{element_count(shape), static_cast<int>(form->size)};
  body.rotation = {static_cast<int>(form->pairs), request.attrs().flag("interleaved"), table[0],
                   table[1]};
  body.site = gpu_of(request).watch_indices(*request.resolved);
  Kernel kernel;
  Strides x =
      request.strides(0).back() == 1 ? read_as_is(kernel, request, 0, shape) : row_major(shape);
  if (shape.size() == 4) {
    fill_walk(body.heads, {shape[0], shape[1], tokens}, {x, Strides{tokens, 0, 1}});
  } else {
    x[2] = form->size;
    fill_walk(body.heads, {shape[0], tokens, shape[2] / form->size}, {x, Strides{tokens, 1, 0}});
  }
  const std::array ports{input_port(kernel, request, 0), input_port(kernel, request, form->cos),
                         input_port(kernel, request, form->cos + 1),
                         output_port(kernel, request, narrowest(request))};
  return launching(kernel, request, body,
                   [ports, places = form->positions](Rotate& rotate, const KernelArgs& args) {
                     rotate.x = ports[0].of(args);
                     rotate.rotation.cos = ports[1].of(args);
                     rotate.rotation.sin = ports[2].of(args);
                     rotate.y = ports[3].of(args);
                     rotate.positions = args.in<int64_t>(places);
                   });
}

/// All of a GroupQueryAttention but the attention. It leaves the new q, and with `all_fresh` k and
/// v too, in scratch space as `fresh`.
class CacheUpdate {
 public:
  CacheUpdate(Kernel& kernel, const KernelRequest& request, const Gqa& a, DType fresh,
              bool all_fresh)
      : gpu_(gpu_of(request)), dtype_(request.dtype(0)), fresh_(fresh) {
    const CacheFill* cache = request.cache_of(a.present);
    kernel.appends = cache != nullptr;
    kernel.input(Gqa::kTotal).packed = true;
    body_.size = static_cast<int>(a.size);
    body_.count = a.batch * a.tokens * (a.heads + 2 * a.kv_heads) * a.size;
    body_.capacity = a.present;
    body_.lengths = {nullptr, cache ? static_cast<const Fill*>(cache->on_device) : nullptr,
                     a.total == a.tokens, static_cast<int>(a.tokens),
                     static_cast<int>(std::min(a.past + a.tokens, a.total))};
    body_.rotation = {static_cast<int>(a.turned), a.interleaved, a.angles, a.turned};
    body_.site = gpu_.watch(*request.resolved, to_string(Shape{a.tokens, a.past, a.total}),
                            [a](const Fault& fault) {
                              if (fault.detail == AddTokens::kPosition)
                                a.check_position(fault.value);
                              a.keys_before(fault.value, fault.detail == AddTokens::kFirstLength);
                            });
    for (const int i : {Gqa::kQuery, Gqa::kKey, Gqa::kValue}) {
      const auto [input, column, width] = a.place_of(i);
      const int64_t heads = i == Gqa::kQuery ? a.heads : a.kv_heads;
      sources_[i] = input_port(kernel, request, input);
      body_.parts[i] = {{}, column, width, static_cast<int>(heads)};
      if (i > Gqa::kQuery && !all_fresh) continue;
      fresh_at_.push_back(add_scratch(
          kernel, a.batch * a.tokens * heads * a.size * static_cast<int64_t>(size_of(fresh))));
    }
    body_.counts_pitch = all_fresh ? round_up(a.batch, kLanes) : 0;
    counts_at_ = add_scratch(kernel, 8 * body_.counts_pitch);
    cos_ = input_port(kernel, request, Gqa::kCos);
    sin_ = input_port(kernel, request, Gqa::kSin);
    has_positions_ = request.has(Gqa::kPositions);
    if (!cache && a.present > a.tokens)
      past_ = {a.batch * a.kv_heads * a.present * a.size, body_.size, a.kv_heads, a.past,
               a.present};
  }

  /// Launches it, and returns it with its pointers.
  AddTokens operator()(const KernelArgs& args) const {
    AddTokens body = body_;
    body.lengths.last_keys = args.in<std::int32_t>(Gqa::kLengths);
    body.rotation.cos = cos_.of(args);
    body.rotation.sin = sin_.of(args);
    if (has_positions_) body.positions = args.in<int64_t>(Gqa::kPositions);
    if (body.counts_pitch > 0) body.counts = reinterpret_cast<int*>(args.scratch + counts_at_);
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      body.parts[i].x = sources_[i].of(args);
      if (i < fresh_at_.size()) body.parts[i].fresh = {args.scratch + fresh_at_[i], fresh_};
      if (i == Gqa::kQuery) continue;
      body.parts[i].cache = {args.outputs[i], dtype_};
      CopyPast copy = past_;
      copy.lengths = body.lengths;
      copy.past = {args.inputs[i + 2], dtype_};
      copy.present = body.parts[i].cache;
      if (copy.count > 0) gpu_.launch(copy);
    }
    gpu_.launch(body);
    return body;
  }

  const Lengths& lengths() const { return body_.lengths; }

 private:
  Gpu& gpu_;
  DType dtype_;
  DType fresh_;
  AddTokens body_;
  CopyPast past_;
  std::array<Port, 3> sources_;
  std::vector<std::size_t> fresh_at_;
  std::size_t counts_at_ = 0;
  Port cos_;
  Port sin_;
  bool has_positions_ = false;
};

std::optional<std::string> not_a_plain_call(const KernelRequest& request) {
  if (request.output_count < 3) return "needs present_key and present_value";
  if (element_count(request.output_shape()) == 0) return "needs a token";
  if (request.outputs[1].shape[2] > INT32_MAX / 2) return "needs under 2^30 keys";
  return std::nullopt;
}

/// A first prompt attends only to its own keys, so cuDNN never reads the cache.
KernelOrReason prepare_library_prompt(const KernelRequest& request) {
  Gpu& gpu = gpu_of(request);
  const DType dtype = gpu.product_dtype(request.dtype(0));
  const Gqa a = grouped_attention(request);
  if (!is_half(dtype) || a.tokens == 1 || not_a_plain_call(request)) return kNotItsKind;
  const CacheFill* cache = request.cache_of(a.present);
  if (cache ? cache->past > 0 : a.total > a.tokens) return decline("needs a prompt with no past");
  if (!a.causal || (a.window > 0 && a.window < a.tokens) || a.softcap > 0 || a.smooth ||
      request.has(Gqa::kBias) || request.has(Gqa::kSinks) || a.size % kLanes != 0)
    return decline("needs plain causal attention, with heads of a multiple of 8 elements");
  AttentionProblem problem{.dtype = dtype, .scale = a.scale, .is_prompt = true};
  for (const int i : {Heads::kQ, Heads::kK, Heads::kV, Heads::kY}) {
    const int64_t heads = i == Heads::kK || i == Heads::kV ? a.kv_heads : a.heads;
    problem.operands[i] = {{a.batch, heads, a.tokens, a.size},
                           {a.tokens * heads * a.size, a.size, heads * a.size, 1}};
  }
  const std::optional<LibraryCall> call = gpu.prepare(problem);
  if (!call) return kNotInLibrary;
  Kernel kernel;
  kernel.scratch_bytes = call->workspace_bytes;
  output_port(kernel, request, kernel.multiplies = dtype);
  const CacheUpdate update(kernel, request, a, dtype, true);
  kernel.run = [update, run = call->run](const KernelArgs& args) {
    const AddTokens added = update(args);
    run({.x = added.parts[0].fresh.data,
         .w = added.parts[1].fresh.data,
         .y = args.outputs[0],
         .workspace = args.scratch,
         .values = added.parts[2].fresh.data,
         .query_counts = added.counts,
         .key_counts = added.counts + added.counts_pitch});
  };
  return kernel;
}

KernelOrReason prepare_grouped_attention(const KernelRequest& request) {
  if (auto reason = not_a_plain_call(request)) return *reason;
  const Gqa a = grouped_attention(request);
  Kernel kernel;
  const CacheUpdate update(kernel, request, a, DType::kFloat32, false);
  const int64_t group = a.heads / a.kv_heads;
  const int64_t row = a.heads * a.size;
  const int64_t head = a.present * a.size;
  const Strides by_token{a.tokens * row, group * a.size, a.size, row, 1};
  Strides bias(5);
  if (request.has(Gqa::kBias)) {
    const Shape& shape = request.shape(Gqa::kBias);
    bias = broadcast_strides(shape, row_major(shape), shape);
    bias.insert(bias.begin() + 1, bias[1] * group);
  }
  const AttentionLayout layout{{a.batch, a.kv_heads, group},
                               a.tokens,
                               update.lengths().most,
                               a.size,
                               a.size,
                               {by_token, Strides{a.kv_heads * head, head, 0, 1, a.size},
                                Strides{a.kv_heads * head, head, 0, a.size, 1}, bias, by_token}};
  Heads heads;
  heads.causal = a.causal;
  heads.window = static_cast<int>(std::min<int64_t>(a.window, INT32_MAX));
  heads.scale = a.scale;
  heads.softcap = a.softcap;
  heads.usual_sink = a.smooth ? 0 : -INFINITY;
  const OwnAttention attend(kernel, layout, heads, has_packed_heads(layout), {0, group, 1});
  if (const auto& reason = attend.refusal()) return *reason;
  const std::array ports{input_port(kernel, request, Gqa::kBias),
                         input_port(kernel, request, Gqa::kSinks),
                         output_port(kernel, request, narrowest(request))};
  kernel.run = [=, &gpu = gpu_of(request)](const KernelArgs& args) {
    const AddTokens added = update(args);
    Heads bound = heads;
    bound.lengths = added.lengths;
    bound.tensors[Heads::kQ] = added.parts[0].fresh;
    bound.tensors[Heads::kK] = added.parts[1].cache;
    bound.tensors[Heads::kV] = added.parts[2].cache;
    bound.tensors[Heads::kMask] = ports[0].of(args);
    bound.sinks = ports[1].of(args);
    bound.tensors[Heads::kY] = ports[2].of(args);
    attend(gpu, bound, args.scratch);
  };
  return kernel;
}

}  // namespace

void add_decoder_kernels(KernelRegistry& registry) {
  registry.add("RotaryEmbedding com.microsoft.RotaryEmbedding", "cuda.rotary", prepare_rotary);
  registry.add("com.microsoft.GroupQueryAttention", "cudnn.attention", prepare_library_prompt);
  registry.add("com.microsoft.GroupQueryAttention", "cuda.attention", prepare_grouped_attention);
}

}  // namespace opscope::cuda
