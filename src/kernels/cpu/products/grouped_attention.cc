// GroupQueryAttention: rotates the new queries and keys, adds to the cache, and attends.
#include <cstring>

#include "graph/ops/decoders.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/products/heads.h"
#include "kernels/cpu/rows/rotary.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(const KernelRequest& request)
      : a_(grouped_attention(request)),
        stored_(request.dtype(0)),
        row_bytes_(a_.size * static_cast<int64_t>(size_of(stored_))),
        fill_(request.cache_of(a_.present)),
        attention_({.heads = a_.batch * a_.kv_heads,
                    .group = a_.heads / a_.kv_heads,
                    .queries = a_.tokens,
                    .most_keys = a_.total,
                    .depth = a_.size,
                    .value_depth = a_.size,
                    .rows_are_runs = true,
                    .scale = a_.scale,
                    .softcap = a_.softcap,
                    .causal = a_.causal,
                    .window = a_.window},
                   request.threads),
        no_sinks_(a_.heads),
        has_positions_(request.has(A::kPositions)),
        has_sinks_(request.has(A::kSinks)),
        threads_(a_.batch * a_.tokens * a_.heads * a_.size >= 2 * kElementsPerThread
                     ? request.threads
                     : 1) {
    if (request.has(A::kBias)) {
      const Shape& shape = request.shape(A::kBias);
      bias_ = broadcast_strides(shape, row_major(shape), shape);
    }
  }

  std::size_t scratch_bytes() const {
    return std::max<std::size_t>(attention_.scratch_bytes(), threads_ * a_.size * sizeof(float));
  }

  void operator()(const KernelArgs& args) const {
    int64_t keys = 0;
    for (int64_t row = 0; row < a_.batch; ++row) {
      const int64_t before = before_of(args, row);
      keys = std::max(keys, length_of(args, row));
      for (int64_t i = 0; a_.turned > 0 && i < a_.tokens; ++i)
        a_.check_position(position_of(args, row, before, i));
      if (!fill_) copy_past(args, row, before);
    }
    const int64_t tokens = a_.batch * a_.tokens;
    parallel_parts(threads_, [&](int part) {
      const Range some = piece(tokens, 1, part, threads_);
      for (int64_t token = some.begin; token < some.end; ++token)
        add_token(args, token, reinterpret_cast<float*>(args.scratch) + part * a_.size);
    });
    const auto head_at = [&](int64_t index) { return head(args, index); };
    attention_.run(std::ref(head_at), keys, args.scratch);
  }

 private:
  using A = GroupedAttention;

  static int64_t length_of(const KernelArgs& args, int64_t row) {
    return int64_t{args.in<std::int32_t>(A::kLengths)[row]} + 1;
  }

  int64_t before_of(const KernelArgs& args, int64_t row) const {
    return a_.keys_before(length_of(args, row), fill_ ? fill_->past == 0 : a_.total == a_.tokens);
  }

  int64_t position_of(const KernelArgs& args, int64_t row, int64_t before, int64_t token) const {
    return has_positions_ ? args.in<int64_t>(A::kPositions)[row * a_.tokens + token]
                          : before + token;
  }

  char* cache_row(const KernelArgs& args, int input, int64_t head, int64_t key) const {
    return args.out<char>(input) + (head * a_.present + key) * row_bytes_;
  }

  void copy_past(const KernelArgs& args, int64_t row, int64_t before) const {
    for (const int input : {A::kKey, A::kValue}) {
      for (int64_t head = row * a_.kv_heads; head < (row + 1) * a_.kv_heads; ++head) {
        if (before > 0) {
          std::memcpy(cache_row(args, input, head, 0),
                      args.in<char>(input + 2) + head * a_.past * row_bytes_, before * row_bytes_);
        }
        const int64_t end = before + a_.tokens;
        std::memset(cache_row(args, input, head, end), 0, (a_.present - end) * row_bytes_);
      }
    }
  }

  void rotate(const KernelArgs& args, int64_t position, const float* x, float* y) const {
    const auto angles = [&](int input) {
      return a_.turned > 0 ? args.in(input) + position * a_.turned : nullptr;
    };
    rotation_.apply(x, angles(A::kCos), angles(A::kSin), y);
  }

  /// The rotated queries wait in the output, where each is read before its result is written.
  void add_token(const KernelArgs& args, int64_t token, float* buffer) const {
    const int64_t row = token / a_.tokens;
    const int64_t before = before_of(args, row);
    const int64_t position = position_of(args, row, before, token % a_.tokens);
    const auto fresh = [&](int input, int64_t head) {
      const auto [source, column, width] = a_.place_of(input);
      return args.in(source) + token * width + column + head * a_.size;
    };
    for (int64_t head = 0; head < a_.heads; ++head)
      rotate(args, position, fresh(A::kQuery, head),
             args.out() + (token * a_.heads + head) * a_.size);
    for (int64_t head = 0; head < a_.kv_heads; ++head) {
      rotate(args, position, fresh(A::kKey, head), buffer);
      for (const int input : {A::kKey, A::kValue}) {
        convert_run(DType::kFloat32, input == A::kKey ? buffer : fresh(input, head), stored_,
                    cache_row(args, input, row * a_.kv_heads + head, before + token % a_.tokens),
                    a_.size);
      }
    }
  }

  Head head(const KernelArgs& args, int64_t index) const {
    const int64_t row = index / a_.kv_heads;
    const int64_t first = index % a_.kv_heads * (a_.heads / a_.kv_heads);
    const int64_t keys = length_of(args, row);
    const int64_t width = a_.heads * a_.size;
    float* y = args.out() + row * a_.tokens * width + first * a_.size;
    Head head{.q = {y, a_.tokens, a_.size, width, 1},
              .k = {cache_row(args, A::kKey, index, 0), a_.size, keys, 1, a_.size, stored_},
              .v = {cache_row(args, A::kValue, index, 0), keys, a_.size, a_.size, 1, stored_},
              .mask = {},
              .q_step = a_.size,
              .y = y,
              .y_stride = width,
              .y_step = a_.size,
              .sinks = has_sinks_  ? args.in(A::kSinks) + first
                       : a_.smooth ? no_sinks_.data()
                                   : nullptr,
              .before = before_of(args, row)};
    if (bias_.empty()) return head;
    head.mask = {args.in(A::kBias) + row * bias_[0] + first * bias_[1], a_.tokens, keys, bias_[2],
                 1};
    head.mask_step = bias_[1];
    return head;
  }

  A a_;
  DType stored_;
  int64_t row_bytes_;
  const CacheFill* fill_;
  HeadAttention attention_;
  std::vector<float> no_sinks_;
  bool has_positions_;
  bool has_sinks_;
  int threads_;  // That rotate.
  Strides bias_;
  Rotation rotation_{a_.size, a_.turned, a_.interleaved};
};

KernelOrReason prepare_grouped_attention(const KernelRequest& request) {
  using A = GroupedAttention;
  if (request.output_count < 3) return decline("needs present_key and present_value");
  if (element_count(request.output_shape()) == 0) return decline("needs a token");
  Kernel kernel;
  kernel.variant = simd_target();
  for (const int input : {A::kQuery, A::kKey, A::kValue, A::kCos, A::kSin, A::kBias, A::kSinks})
    kernel.input(input).dtype = DType::kFloat32;
  kernel.input(A::kTotal).packed = true;
  kernel.writes = {DType::kFloat32};
  kernel.appends = request.cache_of(request.outputs[1].shape[2]) != nullptr;
  const GroupQueryAttention attention(request);
  kernel.scratch_bytes = attention.scratch_bytes();
  kernel.run = attention;
  return kernel;
}

}  // namespace

void add_grouped_attention_kernels(KernelRegistry& registry) {
  registry.add("com.microsoft.GroupQueryAttention", "highway.attention", prepare_grouped_attention);
}

}  // namespace opscope
