// Attention on the CPU, for every op and pattern that spells it.
#pragma once

#include <array>
#include <functional>

#include "kernels/cpu/products/gemm.h"

namespace opscope {

/// One head of keys and values, with the group of query heads that share it.
struct Head {
  MatrixView q;     ///< [queries, depth], of the group's first head. Each step leads to the next.
  MatrixView k;     ///< [depth, keys], with as many keys as there are now.
  MatrixView v;     ///< [keys, value_depth].
  MatrixView mask;  ///< Added to the scores, if it has data.
  int64_t q_step = 0;
  int64_t mask_step = 0;
  float* y = nullptr;
  int64_t y_stride = 0;
  int64_t y_step = 0;
  const float* sinks = nullptr;  ///< For each of the group: a further score, with no value.
  int64_t before = 0;            ///< The keys that precede the first query's own.
};

/// A result depends on the number of threads and of keys, but never on `most_keys`. So a cache with
/// room to spare gives the bits of one without.
class HeadAttention {
 public:
  struct Problem {
    int64_t heads = 0;  ///< Of keys, over the whole batch.
    int64_t group = 1;
    int64_t queries = 0;
    int64_t most_keys = 0;
    int64_t depth = 0;
    int64_t value_depth = 0;
    bool rows_are_runs = false;  ///< Each key, and each value, is one run of memory.
    float scale = 1;
    float softcap = 0;
    bool causal = false;
    int64_t window = -1;
    bool zero_nan_rows = false;

    /// With few queries, packing the keys and values would cost more than using them.
    bool reads_in_place() const { return rows_are_runs && queries <= 2; }
  };

  HeadAttention(const Problem& problem, int threads);

  std::size_t scratch_bytes() const { return threads_ * starts_.back() * sizeof(float); }

  /// `keys` is the most that any head has now. Pass `head_at` with std::ref, which allocates
  /// nothing.
  void run(const std::function<Head(int64_t)>& head_at, int64_t keys, std::byte* scratch) const;

 private:
  enum Part : std::uint8_t {
    kKeys,
    kValues,
    kQueries,
    kScores,
    kMaskRow,
    kTotals,
    kPartials,
    kParts
  };

  Range keys_for(const Head& head, int64_t query) const;
  float soften(const Head& head, int64_t member, int64_t query, Range keys, float* scores,
               float* own, float& top) const;
  void finish(const Head& head, int64_t member, int64_t query, float top, float total) const;

  void run_block(const Head& head, int64_t member, Range queries, float* own) const;
  void run_packed(const std::function<Head(int64_t)>& head_at, int workers, float* scratch) const;

  void run_stretch(const Head& head, Range keys, float* own, float* partial) const;
  void run_in_place(const std::function<Head(int64_t)>& head_at, int64_t keys, int workers,
                    float* scratch) const;

  const GemmKernels* gemm_ = &gemm_kernels();
  const RowKernels* row_ = &row_kernels();
  const CacheKernels* cache_ = &cache_kernels();
  Problem p_;
  int threads_;
  int64_t rows_ = 0;  // Of scores at a time.
  int64_t score_stride_ = 0;
  std::array<int64_t, kParts + 1> starts_{};  // Of each part of a worker's scratch, and its end.
};

}  // namespace opscope
