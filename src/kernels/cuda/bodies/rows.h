// Bodies that reduce or normalise.
#pragma once

#include "kernels/cuda/bodies/functions.h"

namespace opscope::cuda {

/// A block takes a contiguous row, and `y` may be `x`.
struct RowBody {
  int64_t blocks = 0;
  int64_t size = 0;
  Floats x{};
  Floats y{};

  static int shared_floats() { return 0; }

  /// A warp needs no barriers, and a whole block has fewer loads to make in turn.
  bool by_warps() const { return size <= (size % kLanes == 0 ? 1024 : 256); }
};

struct Softmax : RowBody {
  static constexpr const char* kName = "softmax";
  bool logarithm = false;

  template <class Block>
  OPSCOPE_BODY void operator()(Block& block, int64_t row) const {
    with_constant(x.dtype, [&](auto dtype) {
      const auto in = [&](int64_t i) { return Floats{x.data, dtype.value}[row * size + i]; };
      const float top = block.max(size, in);
      const float total = block.sum(size, [&](int64_t i) { return expf(in(i)-top); });
      block.each(size, [&](int64_t i) {
        y.set(row * size + i, logarithm ? in(i)-top - logf(total) : expf(in(i)-top) / total);
      });
    });
  }
};

/// Layer or RMS normalisation of x, or of x + offset + skip, which it may also store as `sum`.
struct Norm : RowBody {
  static constexpr const char* kName = "norm";
  bool centres = true;
  float epsilon = 0;
  DType added_in = DType::kFloat32;  ///< What the sum is rounded to.
  Floats scale{};
  Floats shift{};
  Floats offset{};
  Floats skip{};
  Floats sum{};

  template <class Block>
  OPSCOPE_BODY void operator()(Block& block, int64_t row) const {
    const int64_t first = row * size;
    if (size % kLanes != 0) return run<1>(block, first, [&](int i) { return added<1>(first, i); });
    if (skip) return run<kLanes>(block, first, [&](int i) { return added<kLanes>(first, i); });
    with_constant(x.dtype, [&](auto dtype) {
      run<kLanes>(block, first,
                  [&](int i) { return Floats{x.data, dtype.value}.load<kLanes>(first + i); });
    });
  }

 private:
  template <int N>
  OPSCOPE_BODY Pack<N> added(int64_t first, int i) const {
    Pack<N> value = x.load<N>(first + i);
    const auto add = [&](const Pack<N>& term) {
      value.fill([&](int lane) { return rounded_to(added_in, value.at[lane] + term.at[lane]); });
    };
    if (offset) add(offset.load<N>(i));
    if (skip) add(skip.load<N>(first + i));
    return value;
  }

  template <int N, class Block, class Read>
  OPSCOPE_BODY void run(Block& block, int64_t first, const Read& read) const {
    const auto packs = static_cast<int>(size / N);
    float mean = 0;
    float rest = 0;  // What rounding took from the mean, which matters for rows far from zero.
    const auto centred = [&](Pack<N> value) {
      value.fill([&](int lane) { return value.at[lane] - mean - rest; });
      return value;
    };
    const auto average = [&](const auto& term) {
      return block.sum(packs, [&](int i) { return term(centred(read(i * N))); }) /
             static_cast<float>(size);
    };
    const auto total = [](const Pack<N>& value) { return value.sum(); };
    if (centres) mean = average(total);
    if (centres && x.dtype == DType::kFloat32) rest = average(total);
    const float inverse =
        1 / sqrtf(average([](const Pack<N>& value) { return value.dot(value); }) + epsilon);
    block.each(packs, [&](int i) {
      const Pack<N> value = read(i * N);
      Pack<N> result = shift ? shift.load<N>(i * N) : Pack<N>{};
      result.add_product(apply(Binary::kMul, centred(value), pack_of<N>(inverse)),
                         scale.load<N>(i * N));
      if (sum) sum.store(first + i * N, value);
      y.store(first + i * N, result);
    });
  }
};

struct SumRows : RowBody {
  static constexpr const char* kName = "sum_rows";
  float divisor = 1;

  template <class Block>
  OPSCOPE_BODY void operator()(Block& block, int64_t row) const {
    const float total = block.sum(size, [&](int64_t i) { return x[row * size + i]; });
    block.each(1, [&](int) { y.set(row, total / divisor); });
  }
};

/// [outer, size, inner] to [outer, runs, inner], with a thread to each run of up to kRun.
template <class Data>
struct ReduceColumns {
  static constexpr const char* kName = "reduce_columns";
  static constexpr int kRun = 64;
  int64_t count = 0;
  int64_t size = 0;
  int64_t inner = 1;
  Binary function = Binary::kAdd;
  float divisor = 1;
  Unary term{};    ///< Of floats: what each element goes through first,
  Unary ending{};  ///< and the result last.
  Data x{};
  Data y{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i};
    const int64_t within = digits.next(inner);
    const int64_t start = digits.next((size + kRun - 1) / kRun) * kRun;
    const int64_t first = (digits.rest * size + start) * inner + within;
    const auto length = static_cast<int>(lesser<int64_t>(kRun, size - start));
    const auto reduce = [&](const Data& data, Binary f) {
      auto value = data[first];
      OPSCOPE_UNROLL_SOME
      for (int n = 1; n < length; ++n) value = apply(f, value, data[first + n * inner]);
      return value;
    };
    if constexpr (std::is_same_v<Data, Floats>) {
      if (function != Binary::kAdd) return y.set(i, reduce(x, function));
      if (term.kind != Unary::kIdentity || ending.kind != Unary::kIdentity) {
        float sum = 0;
        for (int n = 0; n < length; ++n) sum += apply(term, x[first + n * inner]);
        return y.set(i, apply(ending, sum));
      }
      with_constant(x.dtype, [&](auto dtype) {
        y.set(i, reduce({x.data, dtype.value}, Binary::kAdd) / divisor);
      });
    } else {
      y.set(i, x.dtype == DType::kInt64 && function == Binary::kAdd
                   ? reduce({x.data, DType::kInt64}, Binary::kAdd)
                   : reduce(x, function));
    }
  }
};

/// CumSum along the middle of [outer, size, inner], with a thread to a line. Floats are summed in
/// float64, as one long sum must be.
template <class Data>
struct RunningSum {
  static constexpr const char* kName = "running_sum";
  int64_t count = 0;
  int64_t size = 0;
  int64_t inner = 1;
  bool exclusive = false;
  bool reverse = false;
  Data x{};
  Data y{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    std::conditional_t<std::is_same_v<Data, Floats>, double, std::uint64_t> sum = 0;
    for (int64_t n = 0; n < size; ++n) {
      const int64_t at = (i / inner * size + (reverse ? size - 1 - n : n)) * inner + i % inner;
      const auto before = sum;
      sum += x[at];
      y.set(at, static_cast<decltype(x[at])>(exclusive ? before : sum));
    }
  }
};

/// The mean, and the sum of squares about it, of each chunk of each group of a group norm.
struct Moments {
  static constexpr const char* kName = "moments";
  static constexpr int kChunk = 4096;
  int64_t blocks = 0;
  int64_t size = 0;  ///< Of a group.
  Walk<1> groups{};
  Walk<1> within{};
  Floats x{};
  float* moments = nullptr;

  static int shared_floats() { return kChunk; }

  template <class Block>
  OPSCOPE_BODY void operator()(Block& block, int64_t index) const {
    Digits digits{index};
    const int64_t start = digits.next((size + kChunk - 1) / kChunk) * kChunk;
    const int64_t first = groups(digits.rest).at[0];
    const auto length = static_cast<int>(lesser<int64_t>(kChunk, size - start));
    const float origin = x[first];  // Taken from all, so that a group far from zero loses nothing.
    float* values = block.shared();
    block.each(length, [&](int i) { values[i] = x[first + within(start + i).at[0]] - origin; });
    const float mean =
        block.sum(length, [&](int i) { return values[i]; }) / static_cast<float>(length);
    const float squares =
        block.sum(length, [&](int i) { return (values[i] - mean) * (values[i] - mean); });
    block.each(1, [&](int) {
      moments[3 * index] = origin;
      moments[3 * index + 1] = mean;
      moments[3 * index + 2] = squares;
    });
  }
};

/// From those, four planes of [image, channel] terms: y = (x - a - b) * c + d.
struct GroupTerms {
  static constexpr const char* kName = "group_terms";
  int64_t count = 0;
  int64_t size = 0;
  int64_t channels = 1;
  int64_t group_channels = 1;
  int64_t term_channels = 1;  ///< That share a scale and a bias.
  float epsilon = 0;
  const float* moments = nullptr;
  Floats scale{};
  Floats bias{};
  float* terms = nullptr;

  OPSCOPE_BODY void operator()(int64_t i) const {
    const int64_t chunks = (size + Moments::kChunk - 1) / Moments::kChunk;
    const float* own = moments + 3 * (i / group_channels) * chunks;
    const auto share = [&](int64_t n) {
      return static_cast<float>(lesser<int64_t>(Moments::kChunk, size - n * Moments::kChunk)) /
             static_cast<float>(size);
    };
    float mean = 0;
    for (int64_t n = 0; n < chunks; ++n) mean += share(n) * own[3 * n + 1];
    float variance = 0;
    for (int64_t n = 0; n < chunks; ++n) {
      const float gap = own[3 * n + 1] - mean;
      variance += own[3 * n + 2] / static_cast<float>(size) + share(n) * gap * gap;
    }
    const int64_t term = i % channels / term_channels;
    terms[i] = own[0];
    terms[count + i] = mean;
    terms[2 * count + i] = scale[term] / sqrtf(variance + epsilon);
    terms[3 * count + i] = bias[term];
  }
};

}  // namespace opscope::cuda
