#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/blocks.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/blocks.h"
#include "kernels/cpu/simd/dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {
namespace {

constexpr int kVectors = (HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3) ? 2 : 4;  // As gemm.cc's.
constexpr int64_t kWidth = kVectors * kLanes;
constexpr int64_t kLine = 64;

/// A decoder reads each weight once, from memory, and the CPU's own fetching starts too late.
constexpr int64_t kFetchedAhead = 4096;

struct Panel {
  Panel(const BlockFormat& format, const std::byte* start)
      : scales(reinterpret_cast<const float*>(start)),
        zeros(reinterpret_cast<const std::uint8_t*>(scales + format.blocks * kWidth)),
        words(reinterpret_cast<const std::int32_t*>(start + format.head_bytes() * kWidth)),
        zero_bytes(format.zero_bytes) {}

  /// `at` counts from the first block's first column.
  template <int kBits>
  HWY_INLINE V zero(int64_t at) const {
    if (zero_bytes == 0) return splat(1 << (kBits - 1));
    if (zero_bytes == 4) return load(reinterpret_cast<const float*>(zeros) + at);
    return hn::ConvertTo(D(), hn::PromoteTo(DI(), hn::LoadU(hn::Rebind<std::uint8_t, D>(), zeros + at)));
  }

  const float* scales;
  const std::uint8_t* zeros;
  const std::int32_t* words;
  int zero_bytes;
};

/// Fetches the lines of 16 depths, and their share of the scales.
template <int kBits>
HWY_INLINE void fetch_ahead(const std::byte*& next, int64_t head_share) {
  OPSCOPE_UNROLL for (int64_t at = 0; at < kWidth * 2 * kBits + kLine; at += kLine)
      __builtin_prefetch(next + at);
  next += kWidth * 2 * kBits + head_share;
}

int64_t head_share_of(const BlockFormat& format) {
  return format.head_bytes() * kWidth * 16 / format.depth();
}

/// The lowest level of each word, which it then shifts out.
template <int kBits>
HWY_INLINE V take_level(VI& words) {
  const VI level = hn::And(words, hn::Set(DI(), (1 << kBits) - 1));
  words = hn::ShiftRight<kBits>(words);
  return hn::ConvertTo(D(), level);
}

HWY_INLINE void store_row(const BlockProduct& p, int64_t row, int64_t column, const V* sums) {
  for (int64_t v = 0, j = column; v < kVectors && j < p.columns; ++v, j += kLanes) {
    const int64_t lanes = HWY_MIN(p.columns - j, kLanes);
    V sum = sums[v];
    if (p.bias) sum = hn::Add(sum, load_floats(p.bias + j, lanes));
    if (p.addend) sum = hn::Add(sum, load_floats(p.addend + row * p.c_stride + j, lanes));
    store_floats(sum, p.c + row * p.c_stride + j, lanes);
  }
}

template <int kBits>
void multiply_row(const BlockProduct& p, int64_t row, int64_t column) {
  const std::byte* start = p.panels + column * p.format.column_bytes();
  Panel panel(p.format, start);
  const std::byte* ahead = start + kFetchedAhead + p.format.head_bytes() * kWidth;
  const int64_t head_share = head_share_of(p.format);
  const auto* a = reinterpret_cast<const float*>(p.a + row * p.a_stride);
  V totals[kVectors];
  OPSCOPE_UNROLL for (V& total : totals) total = splat(0);
  for (int64_t block = 0; block < p.format.blocks; ++block) {
    V zeros[kVectors];
    V sums[2][kVectors];  // Two chains, which hide each other's latency.
    OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) {
      zeros[v] = panel.zero<kBits>(block * kWidth + v * kLanes);
      sums[0][v] = sums[1][v] = splat(0);
    }
    for (int64_t k = 0; k < p.format.block; k += 32 / kBits, panel.words += kWidth) {
      if (k % 16 == 0) fetch_ahead<kBits>(ahead, head_share);
      VI words[kVectors];
      OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) words[v] = load_words(panel.words + v * kLanes);
      OPSCOPE_UNROLL for (int i = 0; i < 32 / kBits; ++i) {
        const V x = splat(*a++);
        OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) sums[i % 2][v] =
            hn::MulAdd(hn::Sub(take_level<kBits>(words[v]), zeros[v]), x, sums[i % 2][v]);
      }
    }
    OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] = hn::MulAdd(
        hn::Add(sums[0][v], sums[1][v]), load(panel.scales + block * kWidth + v * kLanes), totals[v]);
  }
  store_row(p, row, column, totals);
}

void multiply(const BlockProduct& p) {
  for (int64_t column = 0; column < p.columns; column += kWidth) {
    for (int64_t row = 0; row < p.rows; ++row)
      p.format.bits == 4 ? multiply_row<4>(p, row, column) : multiply_row<8>(p, row, column);
  }
}

template <int kBits>
void decode_as(const BlockFormat& format, const Panel& panel, int64_t begin, int64_t end, float* to) {
  constexpr int kLevels = 32 / kBits;
  for (int64_t k = begin; k < end; k += 16, to += 16 * kWidth) {
    const int64_t at = k / format.block * kWidth;
    for (int64_t j = 0; j < kWidth; j += kLanes) {
      const V zero = panel.zero<kBits>(at + j);
      const V scale = load(panel.scales + at + j);
      OPSCOPE_UNROLL for (int word = 0; word < 16 / kLevels; ++word) {
        VI words = load_words(panel.words + (k / kLevels + word) * kWidth + j);
        OPSCOPE_UNROLL for (int i = 0; i < kLevels; ++i)
            store(hn::Mul(hn::Sub(take_level<kBits>(words), zero), scale),
                  to + (word * kLevels + i) * kWidth + j);
      }
    }
  }
}

void decode(const BlockFormat& format, const std::byte* panel, int64_t begin, int64_t end, float* to) {
  format.bits == 4 ? decode_as<4>(format, {format, panel}, begin, end, to)
                   : decode_as<8>(format, {format, panel}, begin, end, to);
}

#ifdef OPSCOPE_HAS_QUADS

/// As ONNX Runtime rounds them. A block with a NaN or an Inf gets that as its scale.
void quantize(const BlockFormat& format, const float* x, std::byte* to) {
  const hn::Rebind<std::int8_t, D> bytes;
  auto* levels = reinterpret_cast<std::int8_t*>(to);
  auto* terms = reinterpret_cast<float*>(to + format.depth());
  const int64_t group = format.group();
  for (int64_t k = 0; k < format.depth();) {
    const int64_t end = k + format.block;
    auto bits = hn::Zero(DI());  // As integers, NaNs are the largest sizes.
    for (int64_t i = k; i < end; i += kLanes)
      bits = hn::Max(bits, hn::BitCast(DI(), hn::Abs(load(x + i))));
    const float top = hn::GetLane(hn::BitCast(D(), hn::MaxOfLanes(DI(), bits)));
    const V inverse = splat(top >= 0x1p-120F ? 127 / top : 0);
    for (; k < end; terms += 2) {
      V sum = splat(0);
      for (const int64_t last = k + group; k < last; k += kLanes) {
        const V level = hn::Round(hn::Mul(load(x + k), inverse));
        sum = hn::Add(sum, level);
        hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(DI(), level)), bytes, levels + k);
      }
      terms[0] = top / 127;
      terms[1] = lane_sum(sum);
    }
  }
  // A word's low nibbles are its even depths, and its high nibbles the odd ones.
  const hn::Full128<std::int8_t> run;
  alignas(16) static constexpr std::int8_t kOrder[]{0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
  for (int64_t k = 0; format.bits == 4 && k < format.depth(); k += 16)
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(run, levels + k), hn::Load(run, kOrder)), run, levels + k);
}

/// With kHalves the sums have 16 bits, which hold 16 products of a nibble and a byte.
template <Dot kDot, bool kFirst>
HWY_INLINE void add_group_products(VI& sum, VI weights, VI x) {
#if HWY_ARCH_X86
  if constexpr (kDot == Dot::kHalves) {
    auto raw = sum.raw;
    [[maybe_unused]] decltype(raw) products;
    if constexpr (kFirst) {
      asm volatile("vpmaddubsw %2, %1, %0" : "=v"(raw) : "v"(weights.raw), "v"(x.raw));
    } else {
      asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                   : "+v"(raw), "=&v"(products)
                   : "v"(weights.raw), "v"(x.raw));
    }
    sum = VI{raw};
    return;
  }
#endif
  if constexpr (kFirst) sum = hn::Zero(DI());
  if constexpr (kDot != Dot::kHalves) add_products<kDot>(sum, weights, x, x);
}

template <Dot kDot>
HWY_INLINE VI whole_sums(VI sums, [[maybe_unused]] int factor) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (kDot == Dot::kHalves) return VI{_mm256_madd_epi16(sums.raw, _mm256_set1_epi16(factor))};
#elif HWY_TARGET == HWY_AVX3
  if constexpr (kDot == Dot::kHalves) return VI{_mm512_madd_epi16(sums.raw, _mm512_set1_epi16(factor))};
#endif
  return sums;
}

/// Without a dot product, a byte's two nibbles are multiplied apart, since two products of whole
/// bytes may saturate.
template <Dot kDot, int kBits>
constexpr int kPlanes = kBits == 8 && kDot == Dot::kHalves ? 2 : 1;

template <Dot kDot, int kBits, int kRows>
HWY_NOINLINE void multiply_tile(const BlockProduct& p, int64_t row, int64_t column) {
  const std::byte* start = p.panels + column * p.format.column_bytes();
  Panel panel(p.format, start);
  const std::byte* ahead = start + kFetchedAhead + p.format.head_bytes() * kWidth;
  const int64_t head_share = head_share_of(p.format);
  const int64_t stride = p.a_stride;
  const int64_t groups = p.format.block / p.format.group();
  const bool is_long = p.format.group() == 32;
  const auto* levels = reinterpret_cast<const std::uint8_t*>(p.a) + row * stride;
  const std::uint8_t* terms = levels + p.format.depth();
  V totals[kRows][kVectors];
  for (auto& each : totals) {
    OPSCOPE_UNROLL for (V& total : each) total = splat(0);
  }
  VI sums[kPlanes<kDot, kBits>][kRows][kVectors];
  const VI nibbles = hn::Set(DI(), 0x0F0F0F0F);
  const auto quad = [&](auto first, int plane, int word, bool high, int at) OPSCOPE_INLINE {
    VI weights[kVectors];
    OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const VI words = load_words(panel.words + word * kWidth + v * kLanes);
      weights[v] = kBits == 8 && kDot != Dot::kHalves
                       ? hn::Xor(words, hn::Set(DI(), kFlip ? INT32_MIN + 0x808080 : 0))
                       : hn::And(high ? hn::ShiftRight<4>(words) : words, nibbles);
    }
    OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
      const VI x = repeated_word(levels + r * stride + at);
      OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v)
          add_group_products<kDot, decltype(first)::value>(sums[plane][r][v], weights[v], x);
    }
  };
  const auto sixteen = [&](auto first) OPSCOPE_INLINE {
    if constexpr (kRows == 1) fetch_ahead<kBits>(ahead, head_share);
    OPSCOPE_UNROLL for (int plane = 0; plane < kPlanes<kDot, kBits>; ++plane) {
      quad(first, plane, 0, plane == 1, 0);
      OPSCOPE_UNROLL for (int i = 1; i < 4; ++i)
          quad(std::false_type(), plane, kBits == 4 ? i / 2 : i, kBits == 4 ? i % 2 : plane, 4 * i);
    }
    panel.words += kBits / 2 * kWidth;
    levels += 16;
  };
  for (int64_t at = 0; at < p.format.blocks * kWidth; at += kWidth) {
    for (int64_t group = 0; group < groups; ++group, terms += 8) {
      sixteen(std::true_type());
      if (is_long) sixteen(std::false_type());
      OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) {
        V zero = panel.zero<kBits>(at + v * kLanes);
        if constexpr (kBits == 8 && kFlip != 0) zero = hn::Sub(zero, splat(kFlip));
        const V scale = load(panel.scales + at + v * kLanes);
        OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
          const auto* own = reinterpret_cast<const float*>(terms + r * stride);
          VI sum = whole_sums<kDot>(sums[0][r][v], 1);
          if constexpr (kPlanes<kDot, kBits> == 2)
            sum = hn::Add(sum, whole_sums<kDot>(sums[1][r][v], 16));
          const V centred = hn::NegMulAdd(zero, splat(own[1]), hn::ConvertTo(D(), sum));
          totals[r][v] = hn::MulAdd(centred, hn::Mul(scale, splat(own[0])), totals[r][v]);
        }
      }
    }
  }
  for (int r = 0; r < kRows; ++r) store_row(p, row + r, column, totals[r]);
}

template <Dot kDot, int kBits>
void multiply_levels(const BlockProduct& p) {
  constexpr int kRows = kDot == Dot::kSimulated ? 1 : 4 / kPlanes<kDot, kBits>;
  for (int64_t column = 0; column < p.columns; column += kWidth) {
    // Single rows come first, since they fetch the weights for the others.
    int64_t row = 0;
    for (; row < p.rows % kRows; ++row) multiply_tile<kDot, kBits, 1>(p, row, column);
    const std::byte* next = p.panels + (column + kWidth) * p.format.column_bytes();
    const int64_t share = kWidth * p.format.column_bytes() / HWY_MAX(p.rows / kRows, 1);
    for (; row < p.rows; row += kRows, next += share) {
      for (int64_t at = 0; kRows > 1 && at < share; at += kLine) __builtin_prefetch(next + at, 0, 2);
      multiply_tile<kDot, kBits, kRows>(p, row, column);
    }
  }
}

template <Dot kDot>
void multiply_quantized(const BlockProduct& p) {
  p.format.bits == 4 ? multiply_levels<kDot, 4>(p) : multiply_levels<kDot, 8>(p);
}

template <Dot kDot>
constexpr BlockKernels kWithQuads{multiply, decode, quantize, multiply_quantized<kDot>};
#endif

}  // namespace

const BlockKernels* blocks_table([[maybe_unused]] IsaSet usable) {
#ifdef OPSCOPE_HAS_QUADS
  if (usable & isa::kSimulatedDots) return &kWithQuads<Dot::kSimulated>;
  if (usable & kDots) return &kWithQuads<Dot::kNative>;
#endif
#if defined(OPSCOPE_HAS_QUADS) && HWY_ARCH_X86
  return &kWithQuads<Dot::kHalves>;
#else
  static constexpr BlockKernels kTable{multiply, decode, nullptr, nullptr};
  return &kTable;
#endif
}

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/cpu/simd/dispatch.h"

namespace opscope {

HWY_EXPORT(blocks_table);

const BlockKernels& block_kernels() { return *OPSCOPE_DISPATCH(blocks_table)(usable_isa()); }

}  // namespace opscope
#endif
