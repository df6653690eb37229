#include "debug/numerics/tensor_error.h"

#include <cfloat>
#include <cmath>
#include <cstring>

#include "runtime/tensor_stats.h"

namespace opscope {
namespace {

/// Exporters write "no bound" as the dtype's largest value, and a mask as its lowest.
bool is_largest(double size) {
  return size >= 0x1.FEp127 && (size == 0x1.FEp127 || size == FLT_MAX || size == DBL_MAX);
}

/// Those of float16. A mask may have had a score added.
bool is_half_limit(double value) { return value == 65504 || std::abs(value + 65504) <= 512; }

bool is_ordinary(double value) { return value > kMasked && value < INFINITY && !is_largest(value); }

bool is_limit(double value, bool half) {
  return !is_ordinary(value) || (half && is_half_limit(value));
}

/// For a pair of which one, at least, is a limit or is not finite.
bool agree(double a, double b, bool half) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b);
  const auto is_bound = [&](double x) { return is_largest(std::abs(x)) || (half && x == 65504); };
  if (a == b || (is_bound(a) && is_bound(b) && (a < 0) == (b < 0))) return true;
  if (half && std::max(a, b) <= kMaskedInHalf) return true;
  return !(is_ordinary(a) && is_ordinary(b)) && std::abs(a / b - 1) < (half ? 1e-2 : 1e-3);
}

}  // namespace

Tensor shifted(const Tensor& value, const Tensor& from, const Tensor& to) {
  if (same_bits(value, from)) return to;
  Tensor result = value.cast(DType::kFloat64).clone();
  const Tensor wide_from = from.cast(DType::kFloat64);
  const Tensor wide_to = to.cast(DType::kFloat64);
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  const std::span<double> values = result.data<double>();
  const std::span<const double> before = wide_from.data<double>();
  const std::span<const double> after = wide_to.data<double>();
  for (int64_t i = 0, size = result.size(); i < size; ++i) {
    if (same(values[i], before[i])) {
      values[i] = after[i];
    } else if (!same(before[i], after[i])) {
      values[i] += after[i] - before[i];
    }
  }
  return result.cast(value.dtype());
}

bool same_bits(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() && std::memcmp(a.raw_data(), b.raw_data(), a.byte_size()) == 0;
}

double root_mean_square(const Tensor& tensor, bool half) {
  double squares = 0;
  double count = 0;
  for_each_value(tensor, [&](double x) {
    if (is_limit(x, half)) return;
    squares += x * x;
    ++count;
  });
  return count > 0 ? std::sqrt(squares / count) : 0;
}

Tensor with_our_limits(const Tensor& theirs, const Tensor& ours, bool half) {
  Tensor result = theirs.cast(ours.dtype()).clone();
  int64_t index = 0;
  for_each_value(theirs, [&](double x) {
    if ((is_limit(x, half) || x <= kMaskedInHalf) && agree(value_at(ours, index), x, half))
      store_element(result.dtype(), result.raw_data(), index, value_at(ours, index));
    ++index;
  });
  return result;
}

Measured measure_error(const Tensor& ours, const Tensor& theirs, double atol, bool half) {
  Measured result;
  if (same_bits(ours, theirs)) return result;
  TensorError& error = result.error;
  half &= is_float(ours.dtype()) && is_float(theirs.dtype());
  const double typical = root_mean_square(theirs, half);
  double noise = 0;
  double signal = 0;
  double own_signal = 0;
  double product = 0;
  Chunk our_chunk;
  Chunk their_chunk;
  for (std::int64_t first = 0; first < ours.size(); first += Chunk::kSize) {
    const std::span<const double> a = our_chunk.read(ours, first);
    const std::span<const double> b = their_chunk.read(theirs, first);
    for (std::size_t i = 0; i < a.size(); ++i) {
      if ((is_limit(a[i], half) || is_limit(b[i], half)) && agree(a[i], b[i], half)) {
        result.other_limits |= std::abs(a[i] / b[i] - 1) > 1e-3;
        continue;
      }
      const bool ordinary = is_ordinary(a[i]) && is_ordinary(b[i]);
      const double gap = ordinary ? std::abs(a[i] - b[i]) : INFINITY;
      const double scale = ordinary ? std::abs(b[i]) + typical : 1;
      if (gap > error.max_abs) {
        error.max_abs = gap;
        error.index = first + static_cast<std::int64_t>(i);
      }
      if (gap > error.max_rel * scale) error.max_rel = gap / scale;
      if (gap - atol > result.needed_rtol * scale) result.needed_rtol = (gap - atol) / scale;
      if (!ordinary) continue;
      noise += gap * gap;
      signal += b[i] * b[i];
      own_signal += a[i] * a[i];
      product += a[i] * b[i];
    }
  }
  if (!is_float(ours.dtype()) && !is_float(theirs.dtype())) {
    // Two integers past 2^53 may differ and yet be one double.
    for (std::int64_t i = 0; error.index < 0 && i < ours.size(); ++i) {
      if (load_element<std::uint64_t>(ours.dtype(), ours.raw_data(), i) ==
          load_element<std::uint64_t>(theirs.dtype(), theirs.raw_data(), i))
        continue;
      error.index = i;
      error.max_abs = 1;
    }
    if (error.max_abs > atol)
      result.needed_rtol = std::max(result.needed_rtol, std::numeric_limits<double>::min());
  }
  if (error.index < 0) return result;
  error.ours = value_at(ours, error.index);
  error.theirs = value_at(theirs, error.index);
  if (std::isinf(error.max_abs)) {
    error.rel_l2 = INFINITY;
    error.cosine = error.sqnr_db = kNotMeasured;
  }
  if (noise == 0 || std::isinf(error.max_abs)) return result;
  error.rel_l2 = std::sqrt(noise / signal);
  error.cosine =
      signal > 0 && own_signal > 0 ? product / std::sqrt(signal) / std::sqrt(own_signal) : 0;
  error.sqnr_db = 10 * std::log10(signal / noise);
  return result;
}

}  // namespace opscope
