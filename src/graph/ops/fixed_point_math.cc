#include "graph/ops/fixed_point_math.h"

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

/// Numbers from -1 to below 1, with 31 or 15 bits after the point.
struct Fraction {
  int bits;

  int64_t one() const { return two_to(bits) - 1; }
  int64_t times(int64_t a, int64_t b) const { return round_half_up(a * b, bits); }
  int64_t constant(double real) const { return round_half_away(in_q(31, real), 31 - bits); }

  /// x has `point` bits after its own. It is some quarters below a rest in [-1/4, 0). The rest
  /// takes five terms of the series around -1/8, and each bit of the quarters takes a factor.
  int64_t exp_of_negative(int64_t x, int point) const {
    if (x == 0) return one();
    if (x < -32 * two_to(point)) return 0;
    const int64_t whole = (-x - 1) >> (point - 2);
    const int64_t t = (x + (whole << (point - 2))) * two_to(bits - point) + two_to(bits - 3);
    const int64_t square = times(t, t);
    const int64_t highest = round_half_away(times(square, square), 2) + times(square, t);
    const int64_t series = t + round_half_away(times(highest, constant(1.0 / 3)) + square, 1);
    const int64_t centre = constant(std::exp(-0.125));
    int64_t result = std::min(centre + times(centre, series), one());
    for (int bit = 0; bit < 7; ++bit) {
      if (whole & two_to(bit)) result = times(result, constant(std::exp(-std::ldexp(0.25, bit))));
    }
    return result;
  }

  /// 1 / (4 * half), for `half` from 1/2 to 1: three of Newton's steps.
  int64_t quarter_over(int64_t half) const {
    int64_t x = constant(12.0 / 17) + times(half, constant(-8.0 / 17));
    for (int step = 0; step < 3; ++step) x += 4 * times(x, two_to(bits - 2) - times(half, x));
    return x;
  }
};
constexpr Fraction kQ31{31};
constexpr Fraction kQ15{15};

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

int64_t nearest_level(double real) {
  const double inside = real > -0x1p40 ? std::min(real, 0x1p40) : -0x1p40;
  return static_cast<int64_t>(inside + std::copysign(0x1.FFFFFFFFFFFFFp-2, inside));
}

int64_t softmax_power(int64_t difference, const Multiplier& scale) {
  return kQ31.exp_of_negative(scale.times(difference, false), 26);
}

void softmax_shares(std::span<int64_t> row, int bits) {
  int64_t sum = 0;  // Q19.
  for (const int64_t x : row) sum += round_half_up(x, 12);
  const int width = width_of(sum);
  const int64_t reciprocal = std::min(2 * kQ31.quarter_over(sum << (31 - width)), kQ31.one());
  for (int64_t& x : row)
    x = std::min(round_half_up(high_product(x, reciprocal), width + 11 - bits), two_to(bits) - 1);
}

void softmax_int16(std::span<int64_t> row, const Multiplier& scale, bool rounds_once) {
  for (int64_t& x : row) x = look_up(exp_table(), scale.times(x, rounds_once) + 65535);
  const int64_t sum = std::accumulate(row.begin(), row.end(), int64_t{0});
  const int width = width_of(sum);
  const int64_t reciprocal =
      look_up(reciprocal_table(), round_half_up(sum << (31 - width), 14) - 65536);
  for (int64_t& x : row) x = std::min<int64_t>(round_half_up(x * reciprocal, width - 1), INT16_MAX);
}

int64_t Multiplier::saturating_times(int64_t x) const {
  if (shift < 0) return round_half_away(high_product(x, value), std::min<int64_t>(-shift, 62));
  const int64_t raised = x * two_to(std::min<int64_t>(shift, 31));
  return high_product(std::clamp<int64_t>(raised, -INT32_MAX, INT32_MAX), value);
}

// Five of Newton's steps in Q28, on x brought to between 2^27 and 2^29 by a power of four.
Multiplier Multiplier::inverse_root(int64_t x) {
  if (x <= 1) return {INT32_MAX, 0};
  int64_t shift = 11;
  for (; x >= two_to(29); x /= 4) ++shift;
  for (; x < two_to(27); x *= 4) --shift;
  const auto saturated = [](int64_t n) { return std::clamp<int64_t>(n, INT32_MIN, INT32_MAX); };
  const int64_t half = round_half_away(x / 2, 1);
  int64_t root = two_to(28);
  for (int step = 0; step < 5; ++step) {
    const int64_t cube = saturated(64 * high_product(high_product(root, root), root));
    root = saturated(8 * (high_product(3 * two_to(27), root) - high_product(half, cube)));
  }
  root = high_product(root, in_q(31, std::sqrt(0.5)));
  return shift < 0 ? Multiplier{root << -shift, 0} : Multiplier{root, -shift};
}

int64_t series_sigmoid(int64_t x) {
  if (x == 0) return two_to(14);
  const int64_t half = (kQ15.exp_of_negative(-std::abs(x), 12) + two_to(15)) / 2;
  const int64_t above = std::min(2 * kQ15.quarter_over(half), kQ15.one());
  return x > 0 ? above : kQ15.one() - above;
}

int64_t series_tanh(int64_t x, int point) {
  if (x == 0) return 0;
  const int64_t half = (kQ15.exp_of_negative(-std::abs(x), point - 1) + two_to(15)) / 2;
  const int64_t size = std::min(4 * (kQ15.quarter_over(half) - two_to(13)), kQ15.one());
  return x > 0 ? size : -size;
}

// The table is of the sigmoid in Q16, at steps of 1/24; tanh(x) is 2 sigmoid(2x) - 1.
int64_t tabled_sigmoid(int64_t x, bool as_tanh) {
  static const std::array<int64_t, 256> table = [] {
    const auto at = [](double index) { return 65536 / (1 + std::exp(-index / 24)); };
    std::array<int64_t, 256> values{};
    for (int i = 0; i < 255; ++i)
      values[i] = std::llround(at(i) + (at(i + 0.5) - (at(i) + at(i + 1)) / 2) / 2);
    values[255] = 65535;
    return values;
  }();
  const int bits = as_tanh ? 8 : 9;
  const int64_t index = std::abs(x) >> bits;
  const int64_t above =
      index >= 255
          ? (as_tanh ? 0xFFFF << 8 : 0x7FFF << 10)
          : (table[index] << bits) + std::abs(x) % two_to(bits) * (table[index + 1] - table[index]);
  const int64_t value = x >= 0 ? above : two_to(16 + bits) - above - 1;
  return as_tanh ? round_half_up(value - two_to(23), 8) : round_half_up(value, 10);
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
