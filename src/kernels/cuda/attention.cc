// Fused attention: cuDNN's on tensor cores for several queries in 16 bits, and otherwise ours.
#include "kernels/cuda/attention.h"

namespace opscope::cuda {
namespace {

/// The axis of an input along which a head lies.
int depth_axis(const KernelRequest& request, int input) {
  return request.rank(input) - (input == Heads::kK && request.attention.repeats == 0 ? 2 : 1);
}

/// Whether an input's heads are gapless, and all start at multiples of kLanes.
bool lies_in_packs(const KernelRequest& request, int input) {
  for (int axis = 0; axis < request.rank(input); ++axis) {
    const int64_t stride = request.strides(input)[axis];
    if (request.shape(input)[axis] > 1 &&
        (axis == depth_axis(request, input) ? stride != 1 : stride <= 0 || stride % kLanes != 0))
      return false;
  }
  return true;
}

/// An operand as cuDNN has it. Empty if its heads are not evenly spaced.
std::optional<AttentionProblem::Operand> library_operand(const AttentionLayout& layout, int which,
                                                         bool grouped) {
  const bool is_cache = which == Heads::kK || which == Heads::kV;
  Shape heads = layout.heads;
  Strides strides(layout.strides[which].begin(), layout.strides[which].end() - 2);
  if (grouped && is_cache) heads[2] = 1;
  const int64_t batch = heads.size() > 1 ? heads[0] : 1;
  const Shape two{batch, element_count(heads) / batch};
  const std::optional<Strides> merged = reshape_strides(heads, strides, two);
  if (!merged) return std::nullopt;
  AttentionProblem::Operand operand{
      {two[0], two[1], is_cache ? layout.keys : layout.queries,
       which == Heads::kMask ? layout.keys
       : which <= Heads::kK  ? layout.depth
                             : layout.value_depth},
      {(*merged)[0], (*merged)[1], layout.row_stride(which), layout.column_stride(which)}};
  if (which == Heads::kK) std::swap(operand.strides[2], operand.strides[3]);
  int64_t span = 1;
  for (int axis = 3; axis >= 0; --axis) {
    int64_t& size = operand.sizes[axis];
    int64_t& stride = operand.strides[axis];
    if (which == Heads::kMask && stride == 0 && axis < 3) size = 1;
    if (size == 1) stride = span;
    if (stride <= 0 || (axis == 3 && stride != 1)) return std::nullopt;
    span = std::max(span, size * stride);
  }
  return operand;
}

KernelOrReason prepare_library_attention(const KernelRequest& given) {
  Gpu& gpu = gpu_of(given);
  const DType dtype = gpu.product_dtype(given.dtype(0));
  if (!is_half(dtype) || not_floats(given)) return kNotItsKind;
  KernelRequest request = given;
  for (int i = Heads::kQ; i <= Heads::kV; ++i) {
    if (request.lies_as(i) == dtype && lies_in_packs(request, i)) continue;
    std::vector<int> order = memory_order(request.shape(i), request.strides(i));
    std::erase(order, depth_axis(request, i));
    order.push_back(depth_axis(request, i));
    request.inputs[i].strides = strides_in_order(request.shape(i), order);
  }
  Kernel kernel;
  const AttentionLayout layout = lay_out_attention(request, kernel);
  if (layout.queries == 1 || layout.keys == 1 || request.cache_of(layout.keys)) return kNotItsKind;
  if (layout.depth % kLanes != 0 || layout.value_depth % kLanes != 0)
    return decline("needs heads of a multiple of {} elements", kLanes);
  AttentionProblem problem{.dtype = dtype, .scale = request.attention.scale};
  if (request.has(Heads::kMask)) problem.mask = request.lies_as(Heads::kMask);
  for (int i = 0; i < Heads::kRow; ++i) {
    if (i == Heads::kMask && !problem.mask) continue;
    const auto operand = library_operand(layout, i, request.attention.repeats > 0);
    if (!operand) return decline("needs evenly spaced heads, and a mask whose keys are adjacent");
    problem.operands[i] = *operand;
    if (i == Heads::kY) continue;
    kernel.input(i).any_alignment = false;
    kernel.input(i).dtype = i == Heads::kMask ? problem.mask : dtype;
  }
  const std::optional<LibraryCall> call = gpu.prepare(problem);
  if (!call) return kNotInLibrary;
  output_port(kernel, request, kernel.multiplies = dtype);
  kernel.scratch_bytes = call->workspace_bytes;
  kernel.run = [run = call->run, masked = problem.mask.has_value()](const KernelArgs& args) {
    run({.x = args.inputs[Heads::kQ],
         .w = args.inputs[Heads::kK],
         .bias = masked ? args.inputs[Heads::kMask] : nullptr,
         .y = args.outputs[0],
         .workspace = args.scratch,
         .values = args.inputs[Heads::kV]});
  };
  return kernel;
}

KernelOrReason prepare_own_attention(const KernelRequest& request) {
  constexpr int64_t kDeepest = 128;  // Beyond it, two products and a softmax are faster.
  if (auto reason = not_floats(request)) return *reason;
  Kernel kernel;
  const AttentionLayout layout = lay_out_attention(request, kernel);
  if (layout.queries > 1 && std::max(layout.depth, layout.value_depth) > kDeepest)
    return decline("needs heads of at most {} elements", kDeepest);
  Heads heads;
  heads.scale = request.attention.scale;
  heads.zero_nan_rows = request.attention.zero_nan_rows;
  if (const CacheFill* cache = request.cache_of(layout.keys))
    heads.lengths.fill = static_cast<const Fill*>(cache->on_device);
  const bool in_packs = layout.queries == 1 && has_packed_heads(layout);
  const OwnAttention attend(kernel, layout, heads, in_packs);
  if (const auto& reason = attend.refusal()) return *reason;
  std::array<Port, Heads::kRow> ports;
  for (int i = 0; i < Heads::kY; ++i) ports[i] = input_port(kernel, request, i);
  ports[Heads::kY] = output_port(kernel, request, narrowest(request));
  kernel.input(Heads::kK).any_alignment = kernel.input(Heads::kV).any_alignment = !in_packs;
  kernel.run = [=, &gpu = gpu_of(request)](const KernelArgs& args) {
    Heads bound = heads;
    for (int i = 0; i < Heads::kRow; ++i) bound.tensors[i] = ports[i].of(args);
    attend(gpu, bound, args.scratch);
  };
  return kernel;
}

}  // namespace

bool survives_closed_masks(Gpu& gpu, const AttentionProblem& problem, const LibraryCall& call) {
  if (!problem.mask) return true;
  const auto span_of = [&](int operand) {
    const auto& [sizes, strides] = problem.operands[operand];
    int64_t span = 1;
    for (int axis = 0; axis < 4; ++axis) span += (sizes[axis] - 1) * strides[axis];
    return span;
  };
  const auto filled = [&](int64_t count, DType dtype, float value) {
    const auto source = table_on(gpu, Tensor::from({}, {value}));
    Memory memory = gpu.allocate(count * size_of(dtype));
    Chain fill{.count = count, .inputs = {{source.get()}}, .y = {memory.get(), dtype}};
    fill_walk(fill.walk, {count}, {});
    gpu.launch(fill);
    gpu.synchronize();
    return memory;
  };
  const Memory ones = filled(std::max({span_of(Heads::kQ), span_of(Heads::kK), span_of(Heads::kV)}),
                             problem.dtype, 1);
  const Memory y = filled(span_of(Heads::kY), problem.dtype, 1);
  const Memory workspace = gpu.allocate(call.workspace_bytes);
  const float lowest = problem.mask == DType::kFloat16 ? -65504 : -0x1.FEp127F;
  return std::ranges::all_of(std::array{-INFINITY, lowest}, [&,
                                                             dtype = *problem.mask](float closed) {
    const Memory mask = filled(span_of(Heads::kMask), dtype, closed);
    call.run({ones.get(), ones.get(), mask.get(), nullptr, y.get(), workspace.get(), ones.get()});
    const TensorStats found =
        gpu.statistics(y.get(), problem.dtype, {problem.dtype, {span_of(Heads::kY)}});
    return found.nans + found.infs == 0 && (closed == lowest || found.max == 0);
  });
}

bool has_packed_heads(const AttentionLayout& layout) {
  const auto in_packs = [&](int operand, std::size_t depth_at, int64_t depth) {
    const Strides& strides = layout.strides[operand];
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      if (axis == depth_at ? strides[axis] != 1 : strides[axis] % kLanes != 0) return false;
    }
    return depth % kLanes == 0;
  };
  return in_packs(Heads::kK, layout.heads.size(), layout.depth) &&
         in_packs(Heads::kV, layout.heads.size() + 1, layout.value_depth);
}

OwnAttention::OwnAttention(Kernel& kernel, const AttentionLayout& layout, Heads& heads,
                           bool in_packs, const Strides& sinks)
    : head_count_(element_count(layout.heads)) {
  if (std::max(layout.depth, layout.value_depth) > Attention::kMaxDepth ||
      std::max(layout.queries, layout.keys) > INT32_MAX / 2) {
    refusal_ = strf("needs heads of at most {} elements", Attention::kMaxDepth);
    return;
  }
  std::array<Strides, Heads::kOperands> strides;
  for (int operand = 0; operand < Heads::kRow; ++operand) {
    strides[operand] = layout.strides[operand];
    heads.row_strides[operand] = layout.row_stride(operand);
    heads.column_strides[operand] = layout.column_stride(operand);
  }
  strides[Heads::kRow] = {1};
  strides[Heads::kSink] = sinks;
  if (!fill_walk(heads.heads, layout.heads, strides)) refusal_ = kTooManyAxes;
  heads.lengths.tokens = heads.queries = static_cast<int>(layout.queries);
  heads.lengths.most = static_cast<int>(layout.keys);
  heads.depth = static_cast<int>(layout.depth);
  heads.value_depth = static_cast<int>(layout.value_depth);
  if (!in_packs || layout.queries > 1) return;
  chunks_ = static_cast<int>(ceil_div(layout.keys, AttendOne::kChunk));
  parts_ = add_scratch(kernel, 4 * head_count_ * chunks_ * (2 + layout.value_depth));
}

void OwnAttention::operator()(Gpu& gpu, const Heads& heads, std::byte* scratch) const {
  if (chunks_ == 0) {
    const int tile_keys = std::max(heads.depth, heads.value_depth) > 128 ? 16 : 64;  // In 48 KiB.
    return gpu.launch(
        Attention{heads, head_count_ * ceil_div(heads.queries, Attention::kQueries), tile_keys});
  }
  auto* parts = reinterpret_cast<float*>(scratch + parts_);
  gpu.launch(AttendOne{heads, head_count_ * chunks_, chunks_, parts});
  if (chunks_ > 1) gpu.launch(JoinChunks{heads, head_count_ * heads.value_depth, chunks_, parts});
}

void add_attention_kernels(KernelRegistry& registry) {
  registry.add(fused::kAttention, "cudnn.attention", prepare_library_attention);
  registry.add(fused::kAttention, "cuda.attention", prepare_own_attention);
}

}  // namespace opscope::cuda
