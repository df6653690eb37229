// Integer-only arithmetic with the same results as LiteRT's and CMSIS-NN's. "Qm" is a 32-bit number
// with m bits after the binary point.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace opscope {

/// value * 2^(shift - 31).
struct Multiplier {
  std::int64_t value = 0;
  std::int64_t shift = 0;

  /// The nearest with a value from 2^30 to below 2^31; 0 for one that would shift everything out.
  static Multiplier nearest(double real);

  /// Each throws where the arithmetic that it stands for would overflow.
  std::int64_t times(std::int64_t x, bool rounds_once) const;

  /// For 64-bit sums, which leave room for only the upper 16 bits of the value.
  std::int64_t times_wide(std::int64_t x) const;

  /// Rounds twice, and saturates where `times` would throw. The value may be negative.
  std::int64_t saturating_times(std::int64_t x) const;

  /// 1 / sqrt(x).
  static Multiplier inverse_root(std::int64_t x);
};

/// Ties go away from 0, and NaN to the least. It stops far outside any type of levels.
std::int64_t nearest_level(double real);

/// For 8 bits: the exponential, in Q31, of a level less its row's largest. `scale` turns that
/// into Q26.
std::int64_t softmax_power(std::int64_t difference, const Multiplier& scale);

/// Turns a row of those into unsigned levels of `bits` bits.
void softmax_shares(std::span<std::int64_t> row, int bits);

/// Turns a row less its largest value into the output's levels. `scale` turns -10 into -65535.
void softmax_int16(std::span<std::int64_t> row, const Multiplier& scale, bool rounds_once);

// These give Q15. The first two are those of LiteRT's LSTM, of Q12 and of `point` bits after the
// point. The third is that of its plain 16-bit ops, and of CMSIS-NN, of 3 * 4096 times the real
// value.
std::int64_t series_sigmoid(std::int64_t x);
std::int64_t series_tanh(std::int64_t x, int point);
std::int64_t tabled_sigmoid(std::int64_t x, bool as_tanh);

/// In Q15, at even steps: exp(x) from -10 to 0, and 1 / (1 + x) from 0 to 1.
using LookupTable = std::array<std::int16_t, 513>;
const LookupTable& exp_table();
const LookupTable& reciprocal_table();

}  // namespace opscope
