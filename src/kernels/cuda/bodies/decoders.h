// Rotary embeddings, and what GroupQueryAttention does before it attends.
#pragma once

#include "kernels/cuda/bodies/attention.h"

namespace opscope::cuda {

struct Rotation {
  int pairs = 0;  ///< Those of each head that turn.
  bool interleaved = false;
  int64_t positions = 0;  ///< cos and sin are [positions, pitch].
  int64_t pitch = 0;
  Floats cos{};
  Floats sin{};

  /// Element `i` of the head that starts at `first`.
  OPSCOPE_BODY float operator()(const Floats& x, int64_t first, int i, int64_t position) const {
    if (i >= 2 * pairs) return x[first + i];
    const bool is_second = interleaved ? i % 2 == 1 : i >= pairs;
    const int apart = interleaved ? 1 : pairs;
    const int64_t angle = position * pitch + (interleaved ? i / 2 : is_second ? i - pairs : i);
    const float turned = x[first + (is_second ? i - apart : i + apart)] * sin[angle];
    return x[first + i] * cos[angle] + (is_second ? turned : -turned);
  }
};

/// The walk takes the output's heads, and gives each one's start in x and its position's place.
struct Rotate {
  static constexpr const char* kName = "rotate";
  int64_t count = 0;
  int size = 0;
  Walk<2> heads{};
  Rotation rotation{};
  const int64_t* positions = nullptr;
  FaultSite site{};
  Floats x{};
  Floats y{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i};
    const int within = digits.next(size);
    const auto head = heads(digits.rest);
    const int64_t position = site.checked(positions[head.at[1]], rotation.positions);
    if (position >= 0) y.set(i, rotation(x, head.at[0], within, position));
  }
};

/// Rotates the new queries and keys, and adds the keys and values to their caches.
struct AddTokens {
  static constexpr const char* kName = "add_tokens";
  enum Problem { kFirstLength, kLaterLength, kPosition };

  /// One of q, k and v.
  struct Part {
    Floats x{};
    int64_t column = 0;
    int64_t width = 0;
    int heads = 0;
    Floats fresh{};  ///< If given, [batch, tokens, heads, size].
    Floats cache{};  ///< If given, [batch, heads, capacity, size].
  };

  int64_t count = 0;
  int size = 0;
  int64_t capacity = 0;
  Part parts[3] = {};
  Lengths lengths{};
  Rotation rotation{};
  const int64_t* positions = nullptr;
  std::int32_t* counts = nullptr;  ///< If given: for each row its queries, and then its keys.
  int64_t counts_pitch = 0;
  FaultSite site{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i};
    const int within = digits.next(size);
    int head = digits.next(parts[0].heads + 2 * parts[1].heads);
    const int64_t item = digits.rest;
    const int token = digits.next(lengths.tokens);
    const int64_t row = digits.rest;
    const bool is_first = lengths.is_first();
    const int64_t length = int64_t{lengths.last_keys[row]} + 1;
    if (head == 0 && within == 0 && token == 0) {
      if (length < (is_first ? 1 : lengths.tokens) ||
          length > (is_first ? lengths.tokens : lengths.most))
        site.report(length, is_first ? kFirstLength : kLaterLength);
      if (counts) counts[row] = lengths.tokens;
      if (counts) counts[counts_pitch + row] = lesser(lengths.total(row), lengths.tokens);
    }

    int which = 0;
    while (head >= parts[which].heads) head -= parts[which++].heads;
    const Part& part = parts[which];
    const int64_t first = item * part.width + part.column + int64_t{head} * size;
    const int key = lengths.before(row) + token;
    const int64_t position = positions ? positions[item] : key;
    const bool turns = which < 2 && rotation.pairs > 0;
    if (turns && (position < 0 || position >= rotation.positions))
      return length == lengths.total(row) ? site.report(position, kPosition) : void();
    const float value = turns ? rotation(part.x, first, within, position) : part.x[first + within];
    if (part.fresh) part.fresh.set((item * part.heads + head) * size + within, value);
    if (part.cache)
      part.cache.set(((row * part.heads + head) * capacity + key) * size + within, value);
  }
};

/// Starts a present that does not grow in place: the past's keys, and then zeros.
struct CopyPast {
  static constexpr const char* kName = "copy_past";
  int64_t count = 0;
  int size = 0;
  int64_t heads = 1;
  int64_t past_keys = 0;
  int64_t present_keys = 0;
  Lengths lengths{};
  Floats past{};
  Floats present{};

  OPSCOPE_BODY void operator()(int64_t i) const {
    Digits digits{i};
    const int within = digits.next(size);
    const int64_t key = digits.next(present_keys);
    const bool is_old = key < lengths.before(digits.rest / heads);
    present.set(i, is_old ? past[(digits.rest * past_keys + key) * size + within] : 0);
  }
};

}  // namespace opscope::cuda
