#include "graph/ops/decoders.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "graph/ops/definitions.h"
#include "kernels/indices.h"
#include "kernels/reference/reference.h"

namespace opscope {
namespace {

/// The activations stay as they are, whatever `accuracy_level` would allow.
void run_blocked_matmul(const ReferenceCall& call) {
  using W = BlockedWeights;
  const W w = blocked_weights(call.attrs());
  const std::vector<double> a = call.in(W::kA).all();
  const auto zero_of = [&](int64_t column, int64_t block) -> double {
    if (!call.op.has(W::kZeros)) return 1 << (w.bits - 1);
    const Elements zeros = call.in(W::kZeros);
    if (is_float(zeros.dtype)) return zeros.get(column * w.blocks + block);
    return packed_level(zeros.data, column * w.zero_row_bytes() * 8 / w.bits + block, w.bits);
  };
  std::vector<double> weights(w.k);
  for (int64_t column = 0; column < w.n; ++column) {
    double zero = 0;
    double scale = 0;
    for (int64_t k = 0, latest = -1; k < w.k; ++k) {
      const int64_t block = call.op.has(W::kGroups)
                                ? checked_index(call.in(W::kGroups).get<int64_t>(k), w.blocks)
                                : k / w.block;
      if (std::exchange(latest, block) != block) {
        zero = zero_of(column, block);
        scale = call.in(W::kScales).get(column * w.blocks + block);
      }
      const int64_t at = column * w.blocks * w.block + k;
      weights[k] = (packed_level(call.args.inputs[W::kB], at, w.bits) - zero) * scale;
    }
    const double bias = call.op.has(W::kBias) ? call.in(W::kBias).get(column) : 0;
    for (int64_t row = 0; row < std::ssize(a) / w.k; ++row) {
      call.out().set(row * w.n + column, std::inner_product(weights.begin(), weights.end(),
                                                            a.begin() + row * w.k, bias));
    }
  }
}

/// An index out of range gives zeros.
void run_blocked_gather(const ReferenceCall& call) {
  const BlockedTable table = blocked_table(call.op);
  const AxisSplit split = split_at(table.shape, table.gather_axis);
  const Strides scale_strides =
      broadcast_strides(call.op.shape(2), row_major(call.op.shape(2)), table.shape);
  const int64_t scale_row = call.op.shape(2).empty() ? 1 : call.op.shape(2).back();
  const auto level = [&](int input, int64_t at) {
    return table.bits < 8 ? packed_level(call.args.inputs[input], at, table.bits)
                          : call.in(input).get(at);
  };
  const auto value_at = [&](int64_t at) {
    int64_t scale = 0;
    for (int64_t axis = rank_of(table.shape) - 1, rest = at; axis >= 0; rest /= table.shape[axis--])
      scale += rest % table.shape[axis] / (axis == table.block_axis ? table.block : 1) *
               scale_strides[axis];
    double zero = call.op.dtype(0) == DType::kUInt8 ? 1 << (table.bits - 1) : 0;
    if (call.op.has(3))  // Each of its rows is padded to whole bytes.
      zero = level(3, scale / scale_row * round_up(scale_row, 8 / table.bits) + scale % scale_row);
    return (level(0, at) - zero) * call.in(2).get(scale);
  };
  int64_t next = 0;
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (const int64_t given : call.in(1).all<int64_t>()) {
      const int64_t index = given < 0 ? given + split.size : given;
      const bool exists = index >= 0 && index < split.size;
      for (int64_t i = 0; i < split.inner; ++i)
        call.out().set(next++,
                       exists ? value_at((outer * split.size + index) * split.inner + i) : 0.0);
    }
  }
}

class GroupedAttentionCall {
 public:
  explicit GroupedAttentionCall(const ReferenceCall& call)
      : call_(call), a_(grouped_attention(call.op)) {}

  void run() {
    for (row_ = 0; row_ < a_.batch; ++row_) {
      const int64_t length = call_.in(A::kLengths).get<int64_t>(row_) + 1;
      before_ = a_.keys_before(length, a_.total == a_.tokens);
      for (int64_t head = 0; head < a_.heads; ++head) {
        if (const int64_t group = a_.heads / a_.kv_heads; head % group == 0) {
          keys_ = cache(A::kKey, head / group);
          values_ = cache(A::kValue, head / group);
        }
        for (int64_t token = 0; token < a_.tokens; ++token) attend(head, token, length);
      }
    }
  }

 private:
  using A = GroupedAttention;

  /// One token's head of q, k or v. The first two are rotated.
  std::vector<double> fresh(int input, int64_t head, int64_t token) const {
    const auto [source, column, width] = a_.place_of(input);
    std::vector<double> x(a_.size);
    for (int64_t i = 0; i < a_.size; ++i)
      x[i] = call_.in(source).get((row_ * a_.tokens + token) * width + column + head * a_.size + i);
    if (input == A::kValue || a_.turned == 0) return x;
    const int64_t position = call_.op.has(A::kPositions)
                                 ? call_.in(A::kPositions).get<int64_t>(row_ * a_.tokens + token)
                                 : before_ + token;
    a_.check_position(position);
    for (int64_t i = 0; i < a_.turned; ++i) {
      const double cos = call_.in(A::kCos).get(position * a_.turned + i);
      const double sin = call_.in(A::kSin).get(position * a_.turned + i);
      double& first = x[a_.interleaved ? 2 * i : i];
      double& second = x[a_.interleaved ? 2 * i + 1 : a_.turned + i];
      std::tie(first, second) = std::pair(first * cos - second * sin, first * sin + second * cos);
    }
    return x;
  }

  /// One head of the present, as its dtype rounds it. What lies beyond the new tokens is 0.
  std::vector<double> cache(int input, int64_t head) const {
    const int64_t index = row_ * a_.kv_heads + head;
    const Shape shape{a_.present, a_.size};
    const Tensor memory(call_.op.dtype(0), shape);
    const Elements cache{memory.dtype(), shape, memory.raw_data()};
    if (before_ > 0)
      cache.copy(0, call_.in(input + 2), index * a_.past * a_.size, before_ * a_.size);
    for (int64_t token = 0, at = before_ * a_.size; token < a_.tokens; ++token) {
      for (const double value : fresh(input, head, token)) cache.set(at++, value);
    }
    if (input < call_.op.output_count)
      call_.out(input).copy(index * memory.size(), cache, 0, memory.size());
    return cache.all();
  }

  double bias(int64_t head, int64_t token, int64_t key) const {
    if (!call_.op.has(A::kBias)) return 0;
    const Shape& shape = call_.op.shape(A::kBias);
    const int64_t matrix = row_ % shape[0] * shape[1] + head % shape[1];
    return call_.in(A::kBias).get((matrix * a_.tokens + token) * shape[3] + key);
  }

  void attend(int64_t head, int64_t token, int64_t length) const {
    const std::vector<double> q = fresh(A::kQuery, head, token);
    const int64_t end = a_.causal ? std::min(before_ + token + 1, length) : length;
    const int64_t first = a_.window > 0 ? std::max<int64_t>(end - a_.window, 0) : 0;
    const double sink = call_.op.has(A::kSinks) ? call_.in(A::kSinks).get(head)
                        : a_.smooth             ? 0
                                                : -INFINITY;
    std::vector<double> scores;
    double top = sink;
    for (int64_t key = first; key < end; ++key) {
      double score =
          a_.scale * std::inner_product(q.begin(), q.end(), keys_.begin() + key * a_.size, 0.0);
      if (a_.softcap > 0) score = a_.softcap * std::tanh(score / a_.softcap);
      top = std::max(top, scores.emplace_back(score + bias(head, token, key)));
    }
    double total = std::exp(sink - top);
    for (double& score : scores) total += score = std::exp(score - top);
    for (int64_t i = 0; i < a_.size; ++i) {
      double sum = 0;
      for (int64_t key = first; key < end; ++key)
        sum += scores[key - first] * values_[key * a_.size + i];
      call_.out().set(((row_ * a_.tokens + token) * a_.heads + head) * a_.size + i, sum / total);
    }
  }

  const ReferenceCall& call_;
  A a_;
  int64_t row_ = 0;  // Of the batch.
  int64_t before_ = 0;
  std::vector<double> keys_;
  std::vector<double> values_;
};

}  // namespace

void add_decoder_references(ReferenceKernels& kernels) {
  kernels["com.microsoft.MatMulNBits"] = run_blocked_matmul;
  kernels["com.microsoft.GatherBlockQuantized"] = run_blocked_gather;
  kernels["com.microsoft.GroupQueryAttention"] = [](const ReferenceCall& call) {
    GroupedAttentionCall(call).run();
  };
}

}  // namespace opscope
