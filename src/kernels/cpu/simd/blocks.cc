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
constexpr int64_t kFetchedAhead = 1024;

/// How many panels a single row goes through at once, each in a stretch of memory of its own. On
/// Zen 3, four streams that are fetched past the level-3 cache come a fifth faster than one.
constexpr int kStreams = kWidth > 16 ? 2 : 4;

/// One block of a panel, or of several that lie `apart`. Vectors count across all of those.
template <int kBits>
struct Cursor {
  HWY_INLINE const std::byte* at(int v, int64_t offset, int64_t size) const {
    return start + v / kVectors * apart + offset * kWidth + v % kVectors * kLanes * size;
  }

  HWY_INLINE V scale(int v) const {
    if (format.scales == DType::kFloat32) return load(reinterpret_cast<const float*>(at(v, 0, 4)));
    const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, D>(),
                                reinterpret_cast<const std::uint16_t*>(at(v, 0, 2)));
    // A float16 is a float of the same bits, but for its exponent's bias.
    const VI high = hn::ShiftLeft<16>(hn::PromoteTo(DI(), bits));
    if (format.scales == DType::kBFloat16) return hn::BitCast(D(), high);
    return hn::Mul(hn::BitCast(D(), hn::And(hn::ShiftRight<3>(high), hn::Set(DI(), ~0x70000000))),
                   splat(0x1p112F));
  }

  HWY_INLINE V zero(int v) const {
    if (format.zero_bytes == 0) return splat(1 << (kBits - 1));
    if (format.zero_bytes == 4)
      return load(reinterpret_cast<const float*>(at(v, format.scale_bytes(), 4)));
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(at(v, format.scale_bytes(), 1));
    return hn::ConvertTo(D(), hn::PromoteTo(DI(), hn::LoadU(hn::Rebind<std::uint8_t, D>(), bytes)));
  }

  /// Of the 16 depths that `levels` is at.
  HWY_INLINE VI word(int v, int index) const {
    return load_words(levels + v / kVectors * apart + (index * kWidth + v % kVectors * kLanes) * 4);
  }

  /// Moves on by 16 depths.
  HWY_INLINE void step() { levels += 2 * kBits * kWidth; }

  HWY_INLINE void open_block() {
    start = levels;
    levels += format.head_bytes() * kWidth;
  }

  /// Fetches as much as one block, further on in each panel.
  template <int kPanels>
  HWY_INLINE void fetch_ahead() const {
    const std::byte* end = start + format.block_bytes() * kWidth + kFetchedAhead;
    for (const std::byte* next = start + kFetchedAhead; next < end; next += kLine) {
      OPSCOPE_UNROLL for (int i = 0; i < kPanels; ++i) bypasses
          ? __builtin_prefetch(next + i * apart, 0, 0)
          : __builtin_prefetch(next + i * apart);
    }
  }

  BlockFormat format;
  const std::byte* levels;
  int64_t apart = 0;
  const std::byte* start = nullptr;
#if HWY_ARCH_X86
  bool bypasses = __builtin_cpu_is("amd");  // Intel's would pass their level-2 caches too.
#else
  bool bypasses = false;
#endif
};

/// Calls `work(panels, column, apart)` for a single row's panels, several at a time where it can.
template <class Work>
HWY_INLINE void for_streams(int64_t columns, const Work& work) {
  const int64_t apart = columns / kWidth / kStreams * kWidth;
  for (int64_t column = 0; column < apart; column += kWidth)
    work(std::integral_constant<int, kStreams>(), column, apart);
  for (int64_t column = apart * kStreams; column < columns; column += kWidth)
    work(std::integral_constant<int, 1>(), column, 0);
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
  Cursor<kBits> at{p.format, p.panels + column * p.format.column_bytes()};
  const auto* a = reinterpret_cast<const float*>(p.a + row * p.a_stride);
  V totals[kVectors];
  OPSCOPE_UNROLL for (V& total : totals) total = splat(0);
  for (int64_t block = 0; block < p.format.blocks; ++block) {
    at.open_block();
    at.template fetch_ahead<1>();
    V zeros[kVectors];
    V sums[2][kVectors];  // Two chains, which hide each other's latency.
    OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) {
      zeros[v] = at.zero(v);
      sums[0][v] = sums[1][v] = splat(0);
    }
    for (int64_t k = 0; k < p.format.block; k += 16, at.step()) {
      OPSCOPE_UNROLL for (int word = 0; word < kBits / 2; ++word) {
        VI words[kVectors];
        OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) words[v] = at.word(v, word);
        OPSCOPE_UNROLL for (int i = 0; i < 32 / kBits; ++i) {
          const V x = splat(*a++);
          OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) sums[i % 2][v] =
              hn::MulAdd(hn::Sub(take_level<kBits>(words[v]), zeros[v]), x, sums[i % 2][v]);
        }
      }
    }
    OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] =
        hn::MulAdd(hn::Add(sums[0][v], sums[1][v]), at.scale(v), totals[v]);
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
void decode_as(const BlockFormat& format, const std::byte* panel, int64_t begin, int64_t end,
               float* to) {
  constexpr int kLevels = 32 / kBits;
  for (int64_t k = begin; k < end; k += 16, to += 16 * kWidth) {
    Cursor<kBits> at{format, panel + k / format.block * format.block_bytes() * kWidth};
    at.open_block();
    at.levels += k % format.block * kBits / 8 * kWidth;
    for (int v = 0; v < kVectors; ++v) {
      const V zero = at.zero(v);
      const V scale = at.scale(v);
      OPSCOPE_UNROLL for (int word = 0; word < 16 / kLevels; ++word) {
        VI words = at.word(v, word);
        OPSCOPE_UNROLL for (int i = 0; i < kLevels; ++i)
            store(hn::Mul(hn::Sub(take_level<kBits>(words), zero), scale),
                  to + (word * kLevels + i) * kWidth + v * kLanes);
      }
    }
  }
}

void decode(const BlockFormat& format, const std::byte* panel, int64_t begin, int64_t end,
            float* to) {
  format.bits == 4 ? decode_as<4>(format, panel, begin, end, to)
                   : decode_as<8>(format, panel, begin, end, to);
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
  alignas(16) static constexpr std::int8_t kOrder[]{0, 2,  4,  6,  1, 3,  5,  7,
                                                    8, 10, 12, 14, 9, 11, 13, 15};
  for (int64_t k = 0; format.bits == 4 && k < format.depth(); k += 16)
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(run, levels + k), hn::Load(run, kOrder)), run,
               levels + k);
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
  if constexpr (kDot == Dot::kHalves)
    return VI{_mm256_madd_epi16(sums.raw, _mm256_set1_epi16(factor))};
#elif HWY_TARGET == HWY_AVX3
  if constexpr (kDot == Dot::kHalves)
    return VI{_mm512_madd_epi16(sums.raw, _mm512_set1_epi16(factor))};
#endif
  return sums;
}

/// Without a dot product, a byte's two nibbles are multiplied apart, since two products of whole
/// bytes may saturate.
template <Dot kDot, int kBits>
constexpr int kPlanes = kBits == 8 && kDot == Dot::kHalves ? 2 : 1;

/// kRows by one panel, or one row by kPanels that lie `apart` columns.
template <Dot kDot, int kBits, int kRows, int kPanels>
HWY_NOINLINE void multiply_tile(const BlockProduct& p, int64_t row, int64_t column, int64_t apart) {
  constexpr int kAcross = kVectors * kPanels;
  constexpr int kSums = kPlanes<kDot, kBits>;
  const int64_t column_bytes = p.format.column_bytes();
  Cursor<kBits> at{p.format, p.panels + column * column_bytes, apart * column_bytes};
  const int64_t stride = p.a_stride;
  const int64_t groups = p.format.block / p.format.group();
  const bool is_long = p.format.group() == 32;
  const auto* levels = reinterpret_cast<const std::uint8_t*>(p.a) + row * stride;
  const std::uint8_t* terms = levels + p.format.depth();
  V totals[kRows][kAcross];
  for (auto& each : totals) {
    OPSCOPE_UNROLL for (V& total : each) total = splat(0);
  }
  VI sums[kSums][kRows][kVectors];
  const VI nibbles = hn::Set(DI(), 0x0F0F0F0F);
  // Four depths, from the word and the half of its bytes that hold them.
  const auto quad = [&](auto first, int from, int plane, int depth) OPSCOPE_INLINE {
    const bool is_high = kBits == 4 ? depth % 8 == 4 : plane == 1;
    VI weights[kVectors];
    OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const VI words = at.word(from + v, depth * kBits / 32);
      weights[v] = kBits == 8 && kDot != Dot::kHalves
                       ? hn::Xor(words, hn::Set(DI(), kFlip ? INT32_MIN + 0x808080 : 0))
                       : hn::And(is_high ? hn::ShiftRight<4>(words) : words, nibbles);
    }
    OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
      const VI x = repeated_word(levels + r * stride + depth);
      OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v)
          add_group_products<kDot, decltype(first)::value>(sums[plane][r][v], weights[v], x);
    }
  };
  const auto sixteen = [&](auto first, int from, int start) OPSCOPE_INLINE {
    OPSCOPE_UNROLL for (int plane = 0; plane < kSums; ++plane) {
      quad(first, from, plane, start);
      OPSCOPE_UNROLL for (int depth = 4; depth < 16; depth += 4)
          quad(std::false_type(), from, plane, start + depth);
    }
  };
  const auto add_group = [&](int from) OPSCOPE_INLINE {
    sixteen(std::true_type(), from, 0);
    if (is_long) sixteen(std::false_type(), from, 16);
    OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) {
      V zero = at.zero(from + v);
      if constexpr (kBits == 8 && kFlip != 0) zero = hn::Sub(zero, splat(kFlip));
      const V scale = at.scale(from + v);
      OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
        const auto* own = reinterpret_cast<const float*>(terms + r * stride);
        VI sum = whole_sums<kDot>(sums[0][r][v], 1);
        if constexpr (kSums == 2) sum = hn::Add(sum, whole_sums<kDot>(sums[1][r][v], 16));
        const V centred = hn::NegMulAdd(zero, splat(own[1]), hn::ConvertTo(D(), sum));
        totals[r][from + v] =
            hn::MulAdd(centred, hn::Mul(scale, splat(own[0])), totals[r][from + v]);
      }
    }
  };
  for (int64_t block = 0; block < p.format.blocks; ++block) {
    at.open_block();
    if constexpr (kRows == 1) at.template fetch_ahead<kPanels>();
    for (int64_t group = 0; group < groups; ++group, terms += 8) {
      OPSCOPE_UNROLL for (int from = 0; from < kAcross; from += kVectors) add_group(from);
      levels += is_long ? 32 : 16;
      at.step();
      if (is_long) at.step();
    }
  }
  for (int r = 0; r < kRows; ++r) {
    for (int i = 0; i < kPanels; ++i)
      store_row(p, row + r, column + i * apart, totals[r] + i * kVectors);
  }
}

template <Dot kDot, int kBits>
void multiply_levels(const BlockProduct& p) {
  constexpr int kRows = kDot == Dot::kSimulated ? 1 : 4 / kPlanes<kDot, kBits>;
  if (kRows > 1 && p.rows < kRows) {
    return for_streams(p.columns, [&](auto panels, int64_t column, int64_t apart) HWY_ATTR {
      for (int64_t row = 0; row < p.rows; ++row)
        multiply_tile<kDot, kBits, 1, kRows == 1 ? 1 : panels()>(p, row, column, apart);
    });
  }
  for (int64_t column = 0; column < p.columns; column += kWidth) {
    // Each tile fetches its share of the next panel.
    const std::byte* next = p.panels + (column + kWidth) * p.format.column_bytes();
    const int64_t share = kWidth * p.format.column_bytes() / (p.rows / kRows);
    int64_t row = 0;
    for (; row + kRows <= p.rows; row += kRows, next += share) {
      for (int64_t at = 0; at < share; at += kLine) __builtin_prefetch(next + at, 0, 2);
      multiply_tile<kDot, kBits, kRows, 1>(p, row, column, 0);
    }
    for (; row < p.rows; ++row) multiply_tile<kDot, kBits, 1, 1>(p, row, column, 0);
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
