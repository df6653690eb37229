// TopK, ArgMax and ArgMin along the middle of [outer, size, inner], as a merge sort that keeps only
// the best k of each run.
#pragma once

#include "kernels/cuda/bodies/functions.h"

namespace opscope::cuda {

/// A value and its position as one integer, so that the best sorts first and no two are equal.
using Key = std::uint64_t;

struct Ranking {
  int64_t size = 0;
  int64_t inner = 1;
  bool largest = true;
  bool nan_wins = true;
  std::uint32_t flip = 0;  ///< All ones if the later of equals wins.
  Floats x{};

  OPSCOPE_BODY int64_t offset(int64_t line, int64_t length, int64_t position) const {
    Digits digits{line};
    const int64_t within = digits.next(inner);
    return (digits.rest * length + position) * inner + within;
  }
};

struct MakeKeys {
  static constexpr const char* kName = "make_keys";
  int64_t count = 0;
  Ranking ranking{};
  Key* keys = nullptr;

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i};
    const int64_t position = digits.next(ranking.size);
    const float value = ranking.x[ranking.offset(digits.rest, ranking.size, position)];
    const std::uint32_t bits = bits_of(value == 0 ? 0 : value);
    const std::uint32_t rising = bits >> 31 ? ~bits : bits | 0x80000000U;
    const std::uint32_t order = is_nan(value)     ? (ranking.nan_wins ? 0 : ~0U)
                                : ranking.largest ? ~rising
                                                  : rising;
    keys[i] = Key{order} << 32 | (static_cast<std::uint32_t>(position) ^ ranking.flip);
  }
};

/// Each key finds its place among kWays sorted runs. A line's last run may be short.
struct MergeKeys {
  static constexpr const char* kName = "merge_keys";
  static constexpr int kWays = 32;
  int64_t count = 0;
  int64_t size = 0;  ///< The keys of a line, before and after.
  int64_t new_size = 0;
  int64_t run = 1;
  int64_t new_run = 1;
  const Key* keys = nullptr;
  Key* merged = nullptr;

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i};
    const int64_t group = digits.next(size) / (kWays * run);
    const Key* line = keys + digits.rest * size;
    const int64_t end = lesser(size, (group + 1) * kWays * run);
    int64_t place = 0;
    for (int64_t start = group * kWays * run; start < end && place < new_run; start += run) {
      int64_t low = start;
      for (int64_t high = lesser(start + run, end); low < high;) {
        const int64_t middle = (low + high) / 2;
        (line[middle] < keys[i] ? low : high) = line[middle] < keys[i] ? middle + 1 : middle;
      }
      place += low - start;
    }
    if (place < new_run) merged[digits.rest * new_size + group * new_run + place] = keys[i];
  }
};

struct TakeBest {
  static constexpr const char* kName = "take_best";
  int64_t count = 0;
  int64_t k = 1;
  Ranking ranking{};
  const Key* keys = nullptr;
  Floats values{};
  int64_t* positions = nullptr;

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i};
    const int64_t place = digits.next(k);
    const int64_t position = static_cast<std::uint32_t>(keys[i]) ^ ranking.flip;
    const int64_t at = ranking.offset(digits.rest, k, place);
    if (values) values.set(at, ranking.x[ranking.offset(digits.rest, ranking.size, position)]);
    if (positions) positions[at] = position;
  }
};

}  // namespace opscope::cuda
