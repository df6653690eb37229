#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/bytes.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/bytes.h"
#include "kernels/cpu/simd/dots-inl.h"
#include "runtime/isa.h"

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {

namespace {

constexpr int kTileRows = 6;
constexpr int kVectors = (HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3) ? 2 : 4;
constexpr int64_t kWidth = kVectors * kLanes;
constexpr int64_t kQuadBytes = 4 * kWidth;

/// The last row repeats.
HWY_INLINE const std::uint8_t* row_of(const ByteBlock& block, bool is_listed, int64_t row) {
  row = HWY_MIN(row, block.rows - 1);
  return block.a + (is_listed ? block.row_at[row] : row * block.a_stride);
}

/// Rows from `row` on, by kUsed vectors from `column` on.
template <Dot kDot, bool kListed, int kRows, int kUsed>
HWY_NOINLINE void multiply_tile(const ByteBlock& block, int64_t row, int64_t column,
                                const std::int32_t* start, const std::int8_t* prefetch,
                                int64_t prefetch_step) {
  VI sums[kRows][kUsed];
  const std::uint8_t* a[kRows];
  OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
    a[r] = row_of(block, kListed, row + r);
    OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v) sums[r][v] =
        load_words(start + column + v * kLanes);
  }
  const VI ones = hn::Set(DI(), 0x10001);
  const std::int8_t* b = block.b.quads + 4 * column;
  const auto place = [word_at = block.word_at](int64_t at)
                         OPSCOPE_INLINE -> int64_t { return kListed ? word_at[at >> 2] : at; };
  const auto step = [&](int64_t at) OPSCOPE_INLINE {
    VI right[kUsed];
    OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v) right[v] = load_words(b + 4 * v * kLanes);
    b += kQuadBytes;
    OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
      const VI left = repeated_word(a[r] + at);
      OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v)
          add_products<kDot>(sums[r][v], left, right[v], ones);
    }
  };
  int64_t at = 0;
  for (const int64_t end = block.depth - 4; kDot != Dot::kSimulated && at < end;
       at += 8, prefetch += prefetch_step) {
    __builtin_prefetch(prefetch, 0, 2);
    step(place(at));
    step(place(at + 4));
  }
  for (; at < block.depth; at += 4) step(place(at));
  if constexpr (kDot == Dot::kHalves) {
    const std::int32_t* from = block.b.excess_from;
    OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v) {
      if (!from) break;
      for (int64_t i = from[column / kLanes + v], end = from[column / kLanes + v + 1]; i < end;
           ++i) {
        const VI right = load_words(block.b.excess + 4 * kLanes * i);
        OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) add_products<kDot>(
            sums[r][v], repeated_word(a[r] + place(block.b.excess_at[i])), right, ones);
      }
    }
  }
  std::int32_t* to = block.sums + row * block.sums_stride + column;
  const int64_t stride = block.sums_stride;
  OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r, to += stride) {
    OPSCOPE_UNROLL for (int v = 0; v < kUsed; ++v) hn::StoreU(sums[r][v], DI(), to + v * kLanes);
  }
}

template <Dot kDot, bool kListed, int kUsed>
void multiply_rows(const ByteBlock& block, int64_t column, const std::int32_t* start) {
  if constexpr (kDot != Dot::kSimulated && !kListed) {
    if (block.rows == 1)
      return multiply_tile<kDot, false, 1, kUsed>(block, 0, column, start, block.b_next, 0);
  }
  // Each tile fetches its share of the next panel.
  const int64_t tiles = (block.rows + kTileRows - 1) / kTileRows;
  const int64_t prefetch_step = HWY_MIN(2 * kQuadBytes / tiles + 1, 64);
  const int64_t share = block.depth * kWidth / tiles;
  const std::int8_t* prefetch = block.b_next;
  for (int64_t row = 0; row < block.rows; row += kTileRows, prefetch += share) {
    const int64_t left = block.rows - row;
    if constexpr (kDot != Dot::kSimulated) {
      if (left <= 2)
        return multiply_tile<kDot, kListed, 2, kUsed>(block, row, column, start, prefetch,
                                                      prefetch_step);
      if (left <= 4)
        return multiply_tile<kDot, kListed, 4, kUsed>(block, row, column, start, prefetch,
                                                      prefetch_step);
    }
    multiply_tile<kDot, kListed, kTileRows, kUsed>(block, row, column, start, prefetch,
                                                   prefetch_step);
  }
}

template <Dot kDot, int kUsed>
void multiply_columns(const ByteBlock& block, int64_t column, const std::int32_t* start) {
  block.row_at ? multiply_rows<kDot, true, kUsed>(block, column, start)
               : multiply_rows<kDot, false, kUsed>(block, column, start);
}

// With A and B for the bytes as they are: the sum of (A - a_zero)(B - zero) is that of AB, less
// a_zero times the column's total, less zero times the row's.
template <Dot kDot>
void multiply(const ByteBlock& block) {
  std::int32_t start[kWidth];
  for (int64_t j = 0; j < kWidth; j += kLanes) {
    const VI totals = kDot == Dot::kPairs ? hn::Zero(DI()) : load_words(block.b.totals + j);
    hn::StoreU(hn::Mul(totals, hn::Set(DI(), kFlip - block.a_zero)), DI(), start + j);
  }
  if (kDot != Dot::kSimulated && block.columns > kWidth - kLanes) {
    multiply_columns<kDot, kDot == Dot::kSimulated ? 1 : kVectors>(block, 0, start);
  } else {
    int64_t j = 0;
    if constexpr (kDot != Dot::kSimulated) {
      for (; j + kLanes < block.columns; j += 2 * kLanes)
        multiply_columns<kDot, 2>(block, j, start);
    }
    for (; j < block.columns; j += kLanes) multiply_columns<kDot, 1>(block, j, start);
  }
  const int64_t rows = block.b.zeros ? block.rows : 0;
  const int64_t stride = block.sums_stride;
  const std::int32_t* totals = block.a_totals;
  for (int64_t j = 0; rows > 0 && j < block.columns; j += kLanes) {
    const VI zeros = load_words(block.b.zeros + j);
    std::int32_t* sums = block.sums + j;
    for (int64_t r = 0; r < rows; ++r, sums += stride)
      hn::StoreU(hn::Sub(load_words(sums), hn::Mul(zeros, hn::Set(DI(), totals[r]))), DI(), sums);
  }
}

#ifdef OPSCOPE_HAS_QUADS
std::int32_t total(const std::uint8_t* row, int64_t count) {
  const hn::Repartition<std::uint8_t, D> bytes;
  const hn::Repartition<std::uint64_t, D> wide;
  auto sums = hn::Zero(wide);
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes)
    sums = hn::Add(sums, hn::SumsOf8(hn::Xor(hn::LoadU(bytes, row + i), hn::Set(bytes, kFlip))));
  std::uint64_t sum = hn::GetLane(hn::SumOfLanes(wide, sums));
  for (; i < count; ++i) sum += row[i] ^ kFlip;
  return static_cast<std::int32_t>(sum - kFlip * count);
}

template <Dot kDot>
void sum_rows(const ByteBlock& block, std::int32_t* totals) {
  constexpr int64_t kLongRow = 128;
  if (!block.row_at && (block.depth >= kLongRow || block.depth % 4 != 0)) {
    for (int64_t r = 0; r < block.rows; ++r)
      totals[r] = total(row_of(block, false, r), block.depth);
    return;
  }
  for (int64_t row = 0; row < block.rows; row += kTileRows) {
    VI sums[kTileRows];
    const std::uint8_t* a[kTileRows];
    OPSCOPE_UNROLL for (int r = 0; r < kTileRows; ++r) {
      a[r] = row_of(block, block.row_at != nullptr, row + r);
      sums[r] = hn::Zero(DI());
    }
    for (int64_t word = 0; 4 * word < block.depth; ++word) {
      const int64_t at = block.word_at ? block.word_at[word] : 4 * word;
      OPSCOPE_UNROLL for (int r = 0; r < kTileRows; ++r) add_products<kDot>(
          sums[r], repeated_word(a[r] + at), hn::Set(DI(), 0x01010101), hn::Set(DI(), 0x10001));
    }
    OPSCOPE_UNROLL for (int r = 0; r < kTileRows; ++r) {
      if (row + r < block.rows) totals[row + r] = hn::GetLane(sums[r]);
    }
  }
}

void interleave(const std::uint8_t* const* given, int flip, std::int32_t* quads, int64_t count) {
  const hn::Repartition<std::uint8_t, D> bytes;
  const std::uint8_t* lines[] = {given[0], given[1], given[2], given[3]};
  auto* to = reinterpret_cast<std::uint8_t*>(quads);
  if (count < 4 * kLanes) {
    for (int64_t i = 0; i < 4 * count; ++i) to[i] = lines[i % 4][i / 4] ^ flip;
    return;
  }
  for (int64_t next = 0; next < count; next += 4 * kLanes) {
    const int64_t i = HWY_MIN(next, count - 4 * kLanes);
    const auto line = [&](int k) OPSCOPE_INLINE {
      return hn::Xor(hn::LoadU(bytes, lines[k] + i),
                     hn::Set(bytes, static_cast<std::uint8_t>(flip)));
    };
    hn::StoreInterleaved4(line(0), line(1), line(2), line(3), bytes, to + 4 * i);
  }
}

// The last channels go first, because their vector may run over into the next pixel.
template <Dot kDot>
void weigh(const QuadWindows& given) {
  const QuadWindows w = given;
  for (int64_t first = 0; first < w.pixels; first += kQuadPixels) {
    int64_t at[kQuadPixels];
    OPSCOPE_UNROLL for (int p = 0; p < kQuadPixels; ++p) at[p] = w.pixel_at[first + p];
    for (int64_t c = (w.channels - 1) / kLanes * kLanes; c >= 0; c -= kLanes) {
      const std::int32_t* weights = w.weights + c;
      const VI start = hn::Mul(load_words(weights), hn::Set(DI(), kFlip - w.x_zero));
      VI sums[kQuadPixels];
      OPSCOPE_UNROLL for (VI& sum : sums) sum = start;
      for (int64_t tap = 0; tap < w.taps; ++tap) {
        const VI right = load_words(weights += w.weight_step);
        const std::int32_t* x = w.x + w.tap_at[tap] + c;
        OPSCOPE_UNROLL for (int p = 0; p < kQuadPixels; ++p)
            add_products<kDot>(sums[p], load_words(x + at[p]), right, right);
      }
      std::int32_t* to = w.sums + first * w.channels + c;
      OPSCOPE_UNROLL for (int p = 0; p < kQuadPixels; ++p, to += w.channels)
          hn::StoreU(sums[p], DI(), to);
    }
  }
}

bool saturates(const std::int8_t* quad) {
  const hn::Repartition<std::int16_t, D> pairs;
  const auto both = hn::BitCast(pairs, load_words(quad));
  const auto sum = hn::Add(hn::ShiftRight<8>(both), hn::ShiftRight<8>(hn::ShiftLeft<8>(both)));
  return !hn::AllFalse(pairs, hn::Gt(hn::Abs(sum), hn::Set(pairs, 128)));
}

template <Dot kDot>
constexpr ByteKernels kWithQuads{kTileRows,
                                 kWidth,
                                 kLanes,
                                 multiply<Dot::kPairs>,
                                 kDot != Dot::kHalves,
                                 kFlip,
                                 multiply<kDot>,
                                 sum_rows<kDot>,
                                 saturates,
                                 interleave,
                                 weigh<kDot>};
#endif

}  // namespace

const ByteKernels* bytes_table([[maybe_unused]] IsaSet usable) {
#ifdef OPSCOPE_HAS_QUADS
  if (usable & isa::kSimulatedDots) return &kWithQuads<Dot::kSimulated>;
  if (usable & kDots) return &kWithQuads<Dot::kNative>;
#endif
#if defined(OPSCOPE_HAS_QUADS) && HWY_ARCH_X86
  return &kWithQuads<Dot::kHalves>;
#else
  static constexpr ByteKernels kTable{kTileRows, kWidth, kLanes, multiply<Dot::kPairs>};
  return &kTable;
#endif
}

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/cpu/simd/dispatch.h"

namespace opscope {

HWY_EXPORT(bytes_table);

const ByteKernels& byte_kernels() { return *OPSCOPE_DISPATCH(bytes_table)(usable_isa()); }

}  // namespace opscope
#endif
