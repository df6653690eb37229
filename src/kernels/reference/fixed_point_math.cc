#include "kernels/reference/fixed_point_math.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "runtime/errors.h"

namespace opscope {
namespace {

using std::int64_t;

constexpr int64_t two_to(int64_t power) { return int64_t{1} << power; }

// x / 2^bits. They differ at a negative tie.
int64_t round_half_up(int64_t x, int64_t bits) { return (x + two_to(bits) / 2) >> bits; }
int64_t round_half_away(int64_t x, int64_t bits) {
  return x < 0 ? -round_half_up(-x, bits) : round_half_up(x, bits);
}

int64_t fitting(int64_t x, int bits, const char* what) {
  if (x >= -two_to(bits - 1) && x < two_to(bits - 1)) return x;
  throw invalid("{} is {}; expected one that fits in {} bits", what, x, bits);
}

void check(const Multiplier& m, int most_shift) {
  if (m.value >= 0 && m.value <= INT32_MAX && m.shift >= -31 && m.shift <= most_shift) return;
  throw invalid(
      "expected a multiplier from 0 to 2^31 - 1 and a shift from -31 to {}, found {} and {}",
      most_shift, m.value, m.shift);
}

int64_t in_q(int bits, double real) { return std::llround(std::ldexp(real, bits)); }

/// Qm times Qn gives Q(m + n - 31).
int64_t high_product(int64_t a, int64_t b) { return round_half_up(a * b, 31); }

/// From Q26 to Q31. x is some quarters below a rest in [-1/4, 0). The rest takes five terms of the
/// series around -1/8, and each bit of the quarters takes a factor.
int64_t exp_of_negative(int64_t x) {
  if (x == 0) return INT32_MAX;
  const int64_t quarters = -x >> 24;
  const int64_t whole = -x == quarters << 24 ? quarters - 1 : quarters;
  const int64_t t = (x + (whole << 24)) * 32 + two_to(28);
  const int64_t square = high_product(t, t);
  const int64_t highest =
      round_half_away(high_product(square, square), 2) + high_product(square, t);
  const int64_t series = t + round_half_away(high_product(highest, in_q(31, 1.0 / 3)) + square, 1);
  const int64_t centre = in_q(31, std::exp(-0.125));
  int64_t result = centre + high_product(centre, series);
  for (int bit = 0; bit < 7; ++bit) {
    if (whole & two_to(bit))
      result = high_product(result, in_q(31, std::exp(-std::ldexp(0.25, bit))));
  }
  return result;
}

/// 1 / (2 * half) in Q31, for `half` in Q31 from 1/2 to 1: three of Newton's steps, in Q29.
int64_t reciprocal_of_double(int64_t half) {
  int64_t x = in_q(29, 48.0 / 17) + high_product(half, in_q(29, -32.0 / 17));
  for (int step = 0; step < 3; ++step) x += 4 * high_product(x, two_to(29) - high_product(half, x));
  return std::min<int64_t>(2 * x, INT32_MAX);
}

/// Each entry is moved by half of the error that interpolation makes midway to the next.
LookupTable tabulate(double (*function)(double), double first, double last) {
  LookupTable table{};
  const double step = (last - first) / 512;
  const auto at = [&](double index) { return function(first + index * step) * 32768; };
  for (int i = 0; i <= 512; ++i) {
    const double here = std::round(at(i));
    const double error =
        i == 512 ? 0 : std::round((here + at(i + 1)) / 2) - std::round(at(i + 0.5));
    table[i] = static_cast<std::int16_t>(std::min(here - std::round(error / 2), 32767.0));
  }
  return table;
}

/// `position` is from 0 to 65535, and saturates.
int64_t look_up(const LookupTable& table, int64_t position) {
  position = std::clamp<int64_t>(position, 0, 65535);
  const int64_t before = table[position / 128];
  return before + round_half_up((table[position / 128 + 1] - before) * (position % 128), 7);
}

int width_of(int64_t sum) {
  return static_cast<int>(
      std::bit_width(static_cast<std::uint64_t>(fitting(sum, 32, "a row's sum of exponentials"))));
}

}  // namespace

Multiplier Multiplier::nearest(double real) {
  if (!std::isfinite(real)) throw invalid("expected a finite ratio of scales, found {}", real);
  int shift = 0;
  const int64_t value = in_q(31, std::frexp(real, &shift));
  const Multiplier result =
      value == two_to(31) ? Multiplier{value / 2, shift + 1} : Multiplier{value, shift};
  return result.shift < -31 ? Multiplier{} : result;
}

int64_t Multiplier::times(int64_t x, bool rounds_once) const {
  check(*this, 31);
  fitting(x, 32, "a sum");
  if (rounds_once) return fitting(round_half_up(x * value, 31 - shift), 32, "a scaled sum");
  if (shift < 0) return round_half_away(high_product(x, value), -shift);
  return high_product(fitting(x * two_to(shift), 32, "a shifted sum"), value);
}

int64_t Multiplier::times_wide(int64_t x) const {
  check(*this, 14);
  const int64_t upper = std::min<int64_t>(round_half_up(value, 16), INT16_MAX);
  return fitting(round_half_up(fitting(x, 48, "a sum") * upper, 15 - shift), 32, "a scaled sum");
}

void softmax_int8(std::span<int64_t> row, const Multiplier& scale, int64_t least) {
  int64_t sum = 0;  // Q19.
  for (int64_t& x : row) {
    x = x < least ? 0 : exp_of_negative(scale.times(x, false));
    sum += round_half_up(x, 12);
  }
  const int width = width_of(sum);
  const int64_t reciprocal = reciprocal_of_double(sum << (31 - width));
  for (int64_t& x : row)
    x = std::min<int64_t>(round_half_up(high_product(x, reciprocal), width + 3), 255) - 128;
}

void softmax_int16(std::span<int64_t> row, const Multiplier& scale, bool rounds_once) {
  for (int64_t& x : row) x = look_up(exp_table(), scale.times(x, rounds_once) + 65535);
  const int64_t sum = std::accumulate(row.begin(), row.end(), int64_t{0});
  const int width = width_of(sum);
  const int64_t reciprocal =
      look_up(reciprocal_table(), round_half_up(sum << (31 - width), 14) - 65536);
  for (int64_t& x : row) x = std::min<int64_t>(round_half_up(x * reciprocal, width - 1), INT16_MAX);
}

const LookupTable& exp_table() {
  static const LookupTable table = tabulate([](double x) { return std::exp(x); }, -10, 0);
  return table;
}

const LookupTable& reciprocal_table() {
  static const LookupTable table = tabulate([](double x) { return 1 / (1 + x); }, 0, 1);
  return table;
}

}  // namespace opscope
