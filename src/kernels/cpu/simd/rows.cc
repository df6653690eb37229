// Element-wise functions and reductions along one contiguous row.
#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {
namespace {

/// A row, or one value repeated.
struct Source {
  const float* data;
  int64_t step = 1;

  HWY_INLINE V at(int64_t i) const { return step == 0 ? splat(*data) : load(data + i); }
  HWY_INLINE V part(int64_t i, int64_t count) const {
    return step == 0 ? splat(*data) : load_part(data + i, count);
  }
};

template <class Function, class... Sources>
HWY_INLINE void map(float* y, int64_t count, const Function& function, Sources... sources) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(function(sources.at(i)...), y + i);
  if (i < count) store_part(function(sources.part(i, count - i)...), y + i, count - i);
}

/// The same for a long chain of instructions, which the CPU would mostly wait for. The compiler
/// interleaves those of four vectors.
template <class Function>
HWY_INLINE void map_interleaved(const float* x, float* y, int64_t count, const Function& function) {
  constexpr int kTogether = kLanes >= 8 ? 4 : 1;
  int64_t i = 0;
  for (; kTogether > 1 && i + kTogether * kLanes <= count; i += kTogether * kLanes) {
    V results[kTogether];
    OPSCOPE_UNROLL for (int k = 0; k < kTogether; ++k) results[k] =
        function(load(x + i + k * kLanes));
    OPSCOPE_UNROLL for (int k = 0; k < kTogether; ++k) store(results[k], y + i + k * kLanes);
  }
  for (; i < count; i += kLanes) {
    const int64_t lanes = HWY_MIN(count - i, kLanes);
    store_floats(function(load_floats(x + i, lanes)), y + i, lanes);
  }
}

/// Folds `step` over the row in four independent chains, with `fill` in the unused lanes.
template <class Step, class Merge>
HWY_INLINE V fold(const float* x, int64_t count, V start, float fill, const Step& step,
                  const Merge& merge) {
  V a = start;
  V b = start;
  V c = start;
  V d = start;
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    a = step(a, load(x + i));
    b = step(b, load(x + i + kLanes));
    c = step(c, load(x + i + 2 * kLanes));
    d = step(d, load(x + i + 3 * kLanes));
  }
  for (; i + kLanes <= count; i += kLanes) a = step(a, load(x + i));
  if (i < count) b = step(b, load_part(x + i, count - i, fill));
  return merge(merge(a, b), merge(c, d));
}

void unary(const Unary& function, const float* from, float* y, int64_t count) {
  const V alpha = splat(function.alpha);
  const V beta = splat(function.beta);
#define OPSCOPE_CASE(kind, op, formula) \
  case Unary::kind:                     \
    return map_interleaved(from, y, count, [&](V x) OPSCOPE_INLINE { return formula; });
  switch (function.kind) { OPSCOPE_ACTIVATIONS(OPSCOPE_CASE) }
#undef OPSCOPE_CASE
}

void binary(Binary function, const float* left, int64_t left_step, const float* right,
            int64_t right_step, float* y, int64_t count) {
#define OPSCOPE_CASE(kind, result)                                                    \
  case Binary::kind:                                                                  \
    return map(                                                                       \
        y, count, [&](V a, V b) HWY_ATTR { return result; }, Source{left, left_step}, \
        Source{right, right_step})
  switch (function) {
    OPSCOPE_CASE(kAdd, hn::Add(a, b));
    OPSCOPE_CASE(kSub, hn::Sub(a, b));
    OPSCOPE_CASE(kMul, hn::Mul(a, b));
    OPSCOPE_CASE(kDiv, hn::Div(a, b));
    OPSCOPE_CASE(kMax, larger(a, b));
    OPSCOPE_CASE(kMin, hn::IfThenElse(hn::Or(hn::IsNaN(b), hn::Lt(b, a)), b, a));
    OPSCOPE_CASE(kPRelu, if_negative(a, hn::Mul(a, b), a));
  }
#undef OPSCOPE_CASE
}

void affine(const float* x, const float* scale, const float* shift, int64_t step, float* y,
            int64_t count) {
  map(
      y, count, [](V value, V a, V b) HWY_ATTR { return hn::MulAdd(value, a, b); }, Source{x},
      Source{scale, step}, Source{shift, step});
}

void blend(const float* x, const int64_t* offsets, const float* weights, int64_t taps, float* y,
           int64_t count) {
  const auto weighed = [first = splat(weights[0])](V a) HWY_ATTR { return hn::Mul(a, first); };
  if (taps == 1) return map(y, count, weighed, Source{x + offsets[0]});
  map(
      y, count,
      [&, second = splat(weights[1])](V a, V b)
          HWY_ATTR { return hn::MulAdd(b, second, weighed(a)); },
      Source{x + offsets[0]}, Source{x + offsets[1]});
  for (int64_t tap = 2; tap < taps; ++tap) {
    map(
        y, count,
        [weight = splat(weights[tap])](V a, V b) HWY_ATTR { return hn::MulAdd(b, weight, a); },
        Source{y}, Source{x + offsets[tap]});
  }
}

float sum(const float* x, int64_t count) {
  // Pairwise above this, so that the rounding error grows with the logarithm of the length.
  constexpr int64_t kLongestChain = 4096;
  if (count > kLongestChain) return sum(x, count / 2) + sum(x + count / 2, count - count / 2);
  const auto add = [](V a, V b) HWY_ATTR { return hn::Add(a, b); };
  return lane_sum(fold(x, count, splat(0), 0, add, add));
}

void sum_rows(const float* x, int64_t rows, float* y, int64_t count) {
  std::memcpy(y, x, count * sizeof(float));
  int64_t row = 1;
  for (; row + 4 <= rows; row += 4) {
    const float* next = x + row * count;
    map(
        y, count,
        [](V total, V a, V b, V c, V d)
            HWY_ATTR { return hn::Add(total, hn::Add(hn::Add(a, b), hn::Add(c, d))); },
        Source{y}, Source{next}, Source{next + count}, Source{next + 2 * count},
        Source{next + 3 * count});
  }
  for (; row < rows; ++row) binary(Binary::kAdd, y, 1, x + row * count, 1, y, count);
}

float extreme(Binary function, const float* x, int64_t count) {
  const float sign = function == Binary::kMin ? -1 : 1;
  const auto step = [&](V top, V value)
                        HWY_ATTR { return larger(top, hn::Mul(value, splat(sign))); };
  const auto merge = [](V a, V b) HWY_ATTR { return larger(a, b); };
  const V top = fold(x, count, splat(-INFINITY), -sign * INFINITY, step, merge);
  return hn::AllFalse(D(), hn::IsNaN(top)) ? sign * lane_max(top) : NAN;
}

void add_dots(const float* x, int64_t x_step, const float* weights, int64_t length, float* y,
              int64_t y_step, int64_t count) {
  constexpr int kTogether = 8;
  for (int64_t first = 0; first < count; first += kTogether) {
    V sums[kTogether];
    const float* runs[kTogether];
    OPSCOPE_UNROLL for (int p = 0; p < kTogether; ++p) {
      sums[p] = splat(0);
      runs[p] = x + HWY_MIN(first + p, count - 1) * x_step;
    }
    const auto add = [&](int64_t at, int64_t lanes) OPSCOPE_INLINE {
      const V weight = load_floats(weights + at, lanes);
      OPSCOPE_UNROLL for (int p = 0; p < kTogether; ++p) sums[p] =
          hn::MulAdd(load_floats(runs[p] + at, lanes), weight, sums[p]);
    };
    int64_t at = 0;
    for (; at + kLanes <= length; at += kLanes) add(at, kLanes);
    if (at < length) add(at, length - at);
    OPSCOPE_UNROLL for (int p = 0; p < kTogether; ++p) {
      if (first + p < count) y[(first + p) * y_step] += lane_sum(sums[p]);
    }
  }
}

void softmax(const float* x, float* y, int64_t count, bool logarithm) {
  const auto max = [](V a, V b) HWY_ATTR { return hn::Max(a, b); };
  const auto add = [](V a, V b) HWY_ATTR { return hn::Add(a, b); };
  const V top = splat(lane_max(fold(x, count, splat(-INFINITY), -INFINITY, max, max)));
  const auto weight = [&](V value) HWY_ATTR { return exp_nonpositive(hn::Sub(value, top)); };
  if (logarithm) {
    // The largest value's term of 1 is kept out of the sum, as in kernels/log_softmax.h.
    const auto is_top = [&](V value) HWY_ATTR { return hn::Eq(hn::Sub(value, top), splat(0)); };
    const auto add_one = [&](V total, V value) HWY_ATTR {
      return add(total, hn::IfThenElseZero(is_top(value), splat(1)));
    };
    const auto add_rest = [&](V total, V value) HWY_ATTR {
      return add(total, hn::IfThenZeroElse(is_top(value), weight(value)));
    };
    const float ones = lane_sum(fold(x, count, splat(0), -INFINITY, add_one, add));
    const float rest = lane_sum(fold(x, count, splat(0), -INFINITY, add_rest, add));
    const V log = splat(std::log1p(ones - 1 + rest));
    return map(
        y, count, [&](V value) HWY_ATTR { return hn::Sub(hn::Sub(value, top), log); }, Source{x});
  }
  map_interleaved(x, y, count, weight);
  const V scale = splat(1 / sum(y, count));
  map(y, count, [&](V value) HWY_ATTR { return hn::Mul(value, scale); }, Source{y});
}

float attend(float* scores, float scale, const float* mask, int64_t count, float& largest) {
  const float zero = 0;
  const Source added = mask ? Source{mask} : Source{&zero, 0};
  const int64_t whole = count / kLanes * kLanes;
  const V factor = splat(scale);
  V last = splat(-INFINITY);
  if (whole < count) {
    const V score = hn::MulAdd(load(scores + whole), factor, added.part(whole, count - whole));
    last = hn::IfThenElse(hn::FirstN(D(), count - whole), score, last);
  }
  V top = last;
  for (int64_t i = 0; i < whole; i += kLanes) {
    const V score = hn::MulAdd(load(scores + i), factor, added.at(i));
    store(score, scores + i);
    top = hn::Max(top, score);
  }
  largest = HWY_MAX(lane_max(top), std::numeric_limits<float>::lowest());
  top = splat(largest);
  V total = splat(0);
  if (whole < count) {
    total = exp_nonpositive(hn::Sub(last, top));
    store(total, scores + whole);
  }
  for (int64_t i = 0; i < whole; i += kLanes) {
    const V weight = exp_nonpositive(hn::Sub(load(scores + i), top));
    store(weight, scores + i);
    total = hn::Add(total, weight);
  }
  return lane_sum(total);
}

void rms_norm(const float* x, const float* scale, float epsilon, float* y, int64_t count) {
  const auto add = [](V a, V b) HWY_ATTR { return hn::Add(a, b); };
  const auto add_square = [](V total, V value) HWY_ATTR { return hn::MulAdd(value, value, total); };
  const float squares = lane_sum(fold(x, count, splat(0), 0, add_square, add));
  const V inverse = splat(1 / std::sqrt(squares / static_cast<float>(count) + epsilon));
  map(
      y, count,
      [&](V value, V factor) HWY_ATTR { return hn::Mul(hn::Mul(value, inverse), factor); },
      Source{x}, Source{scale});
}

void layer_norm(const float* x, const float* scale, const float* bias, float epsilon, float* y,
                int64_t count) {
  const auto size = static_cast<float>(count);
  const auto add = [](V a, V b) HWY_ATTR { return hn::Add(a, b); };
  const float mean = sum(x, count) / size;
  const auto shifted = [center = splat(mean)](V value) HWY_ATTR { return hn::Sub(value, center); };
  // What rounding took from the mean, which matters when it is large beside the spread.
  const auto add_shifted = [&](V total, V value) HWY_ATTR { return add(total, shifted(value)); };
  const float rest = lane_sum(fold(x, count, splat(0), mean, add_shifted, add)) / size;
  const auto add_square = [&](V total, V value) HWY_ATTR {
    return hn::MulAdd(shifted(value), shifted(value), total);
  };
  const float squares = lane_sum(fold(x, count, splat(0), mean, add_square, add)) / size;
  const V inverse = splat(1 / std::sqrt(HWY_MAX(squares - rest * rest, 0.F) + epsilon));
  const auto centred = [&](V value) HWY_ATTR { return hn::Sub(shifted(value), splat(rest)); };
  const float zero = 0;
  map(
      y, count,
      [&](V value, V a, V b)
          HWY_ATTR { return hn::MulAdd(hn::Mul(centred(value), inverse), a, b); },
      Source{x}, Source{scale}, bias ? Source{bias} : Source{&zero, 0});
}

void transpose(const void* source, int64_t from_stride, void* destination, int64_t to_stride,
               int64_t rows, int64_t columns) {
  const auto* from = static_cast<const std::uint8_t*>(source);
  auto* to = static_cast<std::uint8_t*>(destination);
  const int64_t in = from_stride * 4;
  const int64_t out = to_stride * 4;
  constexpr int64_t kBand = 16;  // A cache line of each destination row at a time.
  for (int64_t band = 0; band < rows; band += kBand) {
    const int64_t end = HWY_MIN(band + kBand, rows);
    for (int64_t j = 0; j < columns; j += 4) {
      int64_t i = band;
#if HWY_TARGET != HWY_SCALAR
      const hn::Full128<std::uint8_t> bytes;
      const hn::Full128<std::uint32_t> words;
      for (; j + 4 <= columns && i + 4 <= end; i += 4) {
        const auto row = [&](int64_t r) HWY_ATTR {
          return hn::BitCast(words, hn::LoadU(bytes, from + (i + r) * in + j * 4));
        };
        const auto put = [&](int64_t c, hn::Vec<decltype(words)> column) HWY_ATTR {
          hn::StoreU(hn::BitCast(bytes, column), bytes, to + (j + c) * out + i * 4);
        };
        const auto low_even = hn::InterleaveLower(words, row(0), row(2));
        const auto low_odd = hn::InterleaveLower(words, row(1), row(3));
        const auto high_even = hn::InterleaveUpper(words, row(0), row(2));
        const auto high_odd = hn::InterleaveUpper(words, row(1), row(3));
        put(0, hn::InterleaveLower(words, low_even, low_odd));
        put(1, hn::InterleaveUpper(words, low_even, low_odd));
        put(2, hn::InterleaveLower(words, high_even, high_odd));
        put(3, hn::InterleaveUpper(words, high_even, high_odd));
      }
#endif
      for (; i < end; ++i) {
        for (int64_t c = j; c < HWY_MIN(j + 4, columns); ++c) {
          std::memcpy(to + c * out + i * 4, from + i * in + c * 4, 4);
        }
      }
    }
  }
}

}  // namespace

const RowKernels* rows_table() {
  static constexpr RowKernels kTable{unary,    binary,     affine, softmax,  attend,
                                     rms_norm, layer_norm, sum,    sum_rows, extreme,
                                     add_dots, transpose,  blend};
  return &kTable;
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/cpu/simd/dispatch.h"

namespace opscope {

HWY_EXPORT(rows_table);
HWY_EXPORT(target_name);

const RowKernels& row_kernels() { return *OPSCOPE_DISPATCH(rows_table)(); }
const char* simd_target() { return OPSCOPE_DISPATCH(target_name)(); }

}  // namespace opscope
#endif
