// With many queries, each head's keys and values are packed, and the scores of a few queries at a
// time stay in the cache from the first product, through the softmax, to the second. With few, the
// threads share out stretches of keys, and their partial sums are then weighed together.
#include "kernels/cpu/products/heads.h"

#include <cmath>

#include "kernels/cpu/cpu_kernels.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

constexpr int64_t kKeysAtATime = 16;

/// A cache comes from memory, which is fastest with many lines on their way at once.
void fetch_rows(const MatrixView& a, const MatrixView& b, Range keys) {
  const auto size = static_cast<int64_t>(size_of(a.dtype));
  for (int64_t key = keys.begin; key < keys.end; ++key) {
    for (const MatrixView* matrix : {&a, &b}) {
      const char* row = static_cast<const char*>(matrix->data) + key * matrix->row_stride * size;
      for (int64_t at = 0; at < matrix->columns * size; at += 64) __builtin_prefetch(row + at);
    }
  }
}

/// Rows of keys or values as floats: in place, or converted into `buffer`.
CacheRows with_rows(CacheRows rows, const MatrixView& matrix, float* buffer) {
  const bool converts = matrix.dtype != DType::kFloat32;
  const int64_t step = matrix.row_stride == matrix.columns ? matrix.rows : 1;
  for (int64_t i = 0; converts && i < matrix.rows; i += step) {
    convert_run(matrix.dtype, matrix.part({i, i}, {}).data, DType::kFloat32,
                buffer + i * matrix.columns, step * matrix.columns);
  }
  rows.count = matrix.rows;
  rows.depth = matrix.columns;
  rows.cache = converts ? buffer : static_cast<const float*>(matrix.data);
  rows.cache_stride = converts ? matrix.columns : matrix.row_stride;
  return rows;
}

MatrixView moved(MatrixView matrix, int64_t floats) {
  matrix.data = static_cast<const float*>(matrix.data) + floats;
  return matrix;
}

}  // namespace

HeadAttention::HeadAttention(const Problem& problem, int threads) : p_(problem), threads_(threads) {
  constexpr int64_t kScoreFloats = 16384;
  const int64_t tile = gemm_->tile_rows;
  // Causal blocks are short, since each has to go as far as its last query sees.
  const int64_t most = std::max(p_.causal ? 0 : kScoreFloats / p_.most_keys, 4 * tile);
  const int64_t pieces =
      std::max(ceil_div(p_.queries, most), ceil_div(threads, p_.heads * p_.group));
  const bool in_place = p_.reads_in_place();
  rows_ = in_place ? p_.group * p_.queries : round_up(ceil_div(p_.queries, pieces), tile);
  score_stride_ = round_up(p_.most_keys + 16, gemm_->panel_width);
  const std::array<int64_t, kParts> sizes{
      in_place ? kKeysAtATime * p_.depth : packed_size(p_.depth, p_.most_keys),
      in_place ? kKeysAtATime * p_.value_depth : packed_size(p_.most_keys, p_.value_depth),
      rows_ * p_.depth,
      rows_ * score_stride_,
      p_.most_keys,
      2 * rows_,
      in_place ? p_.heads * rows_ * (p_.value_depth + 2) : 0};
  for (int i = 0; i < kParts; ++i) starts_[i + 1] = starts_[i] + round_up(sizes[i], 32);
}

void HeadAttention::run(const std::function<Head(int64_t)>& head_at, int64_t keys,
                        std::byte* scratch) const {
  const int64_t work = p_.heads * p_.group * p_.queries * keys * p_.depth;
  auto* floats = reinterpret_cast<float*>(scratch);
  if (p_.reads_in_place())
    return run_in_place(head_at, keys, work >= kElementsPerThread ? threads_ : 1, floats);
  run_packed(head_at, work >= 4 * kElementsPerThread ? threads_ : 1, floats);
}

Range HeadAttention::keys_for(const Head& head, int64_t query) const {
  const int64_t end = p_.causal ? std::min(head.before + query + 1, head.v.rows) : head.v.rows;
  return {p_.window > 0 ? std::max<int64_t>(end - p_.window, 0) : 0, end};
}

/// Turns a row of scores for these keys into weights, which are 0 for those that the query does not
/// see. Returns their sum.
float HeadAttention::soften(const Head& head, int64_t member, int64_t query, Range keys,
                            float* scores, float* own, float& top) const {
  Range seen = keys_for(head, query);
  seen.begin = std::clamp(seen.begin, keys.begin, keys.end);
  seen.end = std::clamp(seen.end, seen.begin, keys.end);
  float* row = scores + (seen.begin - keys.begin);
  const float* mask = nullptr;
  if (head.mask.data) {
    const MatrixView line =
        moved(head.mask, member * head.mask_step).part({query, query + 1}, seen);
    mask = line.column_stride == 1 ? static_cast<const float*>(line.data) : own + starts_[kMaskRow];
    if (line.column_stride != 1) line.copy_to(own + starts_[kMaskRow], seen.size());
  }
  if (p_.softcap > 0) {
    const float factor = p_.scale / p_.softcap;
    row_->binary(Binary::kMul, row, 1, &factor, 0, row, seen.size());
    row_->unary({Unary::kTanh}, row, row, seen.size());
  }
  const float total =
      row_->attend(row, p_.softcap > 0 ? p_.softcap : p_.scale, mask, seen.size(), top);
  std::fill(scores, row, 0);
  std::fill(row + seen.size(), scores + keys.size(), 0);
  return total;
}

/// Divides a query's weighed values by the sum of its weights.
void HeadAttention::finish(const Head& head, int64_t member, int64_t query, float top,
                           float total) const {
  float* y = head.y + member * head.y_step + query * head.y_stride;
  const float inverse = 1 / (head.sinks ? total + std::exp(head.sinks[member] - top) : total);
  row_->binary(Binary::kMul, y, 1, &inverse, 0, y, p_.value_depth);
}

void HeadAttention::run_block(const Head& head, int64_t member, Range queries, float* own) const {
  const int64_t width = gemm_->panel_width;
  const Range keys{keys_for(head, queries.begin).begin / width * width,
                   keys_for(head, queries.end - 1).end};
  float* scores = own + starts_[kScores];
  float* totals = own + starts_[kTotals];
  float* tops = totals + rows_;
  moved(head.q, member * head.q_step)
      .part(queries, {0, p_.depth})
      .copy_to(own + starts_[kQueries], p_.depth);
  gemm_->multiply({.m = queries.size(),
                   .n = round_up(keys.size(), width),
                   .k = p_.depth,
                   .a = own + starts_[kQueries],
                   .a_stride = p_.depth,
                   .b = own + starts_[kKeys] + keys.begin * p_.depth,
                   .panel_stride = p_.depth * width,
                   .c = scores,
                   .c_stride = score_stride_});
  for (int64_t i = 0; i < queries.size(); ++i) {
    float* row = scores + i * score_stride_;
    totals[i] = soften(head, member, queries.begin + i, keys, row, own, tops[i]);
    if (totals[i] > 0 || !p_.zero_nan_rows) continue;
    std::fill_n(row, keys.size(), 0);
    totals[i] = 1;
  }
  gemm_->multiply({.m = queries.size(),
                   .n = p_.value_depth,
                   .k = keys.size(),
                   .a = scores,
                   .a_stride = score_stride_,
                   .b = own + starts_[kValues] + keys.begin * width,
                   .panel_stride = head.v.rows * width,
                   .c = head.y + member * head.y_step + queries.begin * head.y_stride,
                   .c_stride = head.y_stride});
  for (int64_t i = 0; i < queries.size(); ++i)
    finish(head, member, queries.begin + i, tops[i], totals[i]);
}

void HeadAttention::run_packed(const std::function<Head(int64_t)>& head_at, int workers,
                               float* scratch) const {
  const int64_t blocks = ceil_div(p_.queries, rows_);
  const int64_t each = p_.group * blocks;
  const int64_t items = p_.heads * each;
  workers = static_cast<int>(std::min<int64_t>(workers, items));
  parallel_parts(workers, [&](int worker) {
    float* own = scratch + worker * starts_.back();
    const int64_t first = items * worker / workers;
    Head head;
    for (int64_t item = first; item < items * (worker + 1) / workers; ++item) {
      if (item == first || item % each == 0) {
        head = head_at(item / each);
        pack_panels(head.k, 1, own + starts_[kKeys]);
        pack_panels(head.v, 1, own + starts_[kValues]);
      }
      // Early and late blocks take turns, so that any run of causal ones costs about the same.
      const int64_t turn = item % blocks;
      const int64_t query = (turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2) * rows_;
      run_block(head, item % each / blocks, {query, std::min(query + rows_, p_.queries)}, own);
    }
  });
}

/// `partial` gets the weighed values of each of the group's queries, then their tops, then totals.
void HeadAttention::run_stretch(const Head& head, Range keys, float* own, float* partial) const {
  float* scores = own + starts_[kScores];
  float* queries = own + starts_[kQueries];
  float* tops = partial + rows_ * p_.value_depth;
  for (int64_t member = 0; member < p_.group; ++member)
    moved(head.q, member * head.q_step).copy_to(queries + member * p_.queries * p_.depth, p_.depth);
  const MatrixView key_rows{head.k.data, head.k.columns, p_.depth, head.k.column_stride,
                            1,           head.k.dtype};
  const auto each_piece = [&](const MatrixView& matrix, float* heads, Part buffer, auto kernel) {
    for (int64_t key = keys.begin; key < keys.end; key += kKeysAtATime) {
      const int64_t next = key + kKeysAtATime;
      if (buffer == kKeys)
        fetch_rows(key_rows, head.v,
                   {key == keys.begin ? key : next, std::min(next + kKeysAtATime, keys.end)});
      kernel(
          with_rows({.queries = rows_,
                     .heads = heads,
                     .scores = scores + (key - keys.begin),
                     .score_stride = score_stride_},
                    matrix.part({key, std::min(key + kKeysAtATime, keys.end)}, {0, matrix.columns}),
                    own + starts_[buffer]));
    }
  };
  each_piece(key_rows, queries, kKeys, cache_->score);
  for (int64_t i = 0; i < rows_; ++i)
    tops[rows_ + i] = soften(head, i / p_.queries, i % p_.queries, keys, scores + i * score_stride_,
                             own, tops[i]);
  std::fill(partial, tops, 0);
  each_piece(head.v, partial, kValues, cache_->weigh);
}

void HeadAttention::run_in_place(const std::function<Head(int64_t)>& head_at, int64_t keys,
                                 int workers, float* scratch) const {
  // The heads' keys lie end to end, and each worker takes an equal stretch of that line.
  const int64_t span = p_.window > 0 ? std::min(keys, p_.window + p_.queries) : keys;
  const auto stretch = [&](int worker) { return piece(p_.heads * span, 1, worker, workers); };
  const auto partial_of = [&](int worker, int64_t head) {
    return scratch + worker * starts_.back() + starts_[kPartials] +
           head * rows_ * (p_.value_depth + 2);
  };
  const auto combine = [&](const Head& head, int64_t index, int first, int last) {
    const int64_t tops = rows_ * p_.value_depth;
    for (int64_t i = 0; i < rows_; ++i) {
      float top = std::numeric_limits<float>::lowest();
      for (int worker = first; worker <= last; ++worker)
        top = std::max(top, partial_of(worker, index)[tops + i]);
      float* y = head.y + i / p_.queries * head.y_step + i % p_.queries * head.y_stride;
      std::fill_n(y, p_.value_depth, 0);
      float total = 0;
      for (int worker = first; worker <= last; ++worker) {
        const float* partial = partial_of(worker, index);
        const float weight = first == last ? 1 : std::exp(partial[tops + i] - top);
        total += weight * partial[tops + rows_ + i];
#pragma omp simd
        for (int64_t d = 0; d < p_.value_depth; ++d)
          y[d] += weight * partial[i * p_.value_depth + d];
      }
      if (total > 0 || !p_.zero_nan_rows) {
        finish(head, i / p_.queries, i % p_.queries, top, total);
      } else {
        std::fill_n(y, p_.value_depth, 0);
      }
    }
  };
  workers = static_cast<int>(std::min<int64_t>(workers, p_.heads * span));
  parallel_parts(workers, [&](int worker) {
    const Range line = stretch(worker);
    for (int64_t index = line.begin / span; index * span < line.end; ++index) {
      const Head head = head_at(index);
      const Range own{std::max<int64_t>(line.begin - index * span, 0),
                      std::min(line.end - index * span, span)};
      const int64_t first = keys_for(head, 0).begin;
      run_stretch(
          head, {std::min(first + own.begin, head.v.rows), std::min(first + own.end, head.v.rows)},
          scratch + worker * starts_.back(), partial_of(worker, index));
      if (own.size() == span) combine(head, index, worker, worker);
    }
  });
  for (int first = 0, last = 0; first + 1 < workers; first = std::max(last, first + 1)) {
    if (stretch(first).end % span == 0) continue;
    const int64_t index = stretch(first).end / span;  // A head that several workers had a part of.
    for (last = first + 1; stretch(last).end < (index + 1) * span;) ++last;
    combine(head_at(index), index, first, last);
  }
}

}  // namespace opscope
