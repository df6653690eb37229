// The matrix product's micro-kernel: a tile of the result stays in registers while a panel of B
// streams past.
#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/gemm.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opscope::HWY_NAMESPACE {
namespace {

// 6 rows by 2 vectors fills 16 registers, and 6 by 4 suits the targets that have 32.
constexpr int kTileRows = 6;
constexpr int kVectors = (HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3) ? 2 : 4;
constexpr int64_t kWidth = kVectors * kLanes;
constexpr int64_t kUnroll = 4;
constexpr int64_t kLineFloats = 16;

struct Tile {
  const float* a;
  int64_t a_stride;
  const float* b;
  int64_t k;
  const float* prefetch;  ///< A cache line from here on is fetched every `kUnroll` steps.
  float* c;
  int64_t c_stride;
  const float* bias;
  const float* addend;
  const Unary* clip;
};

template <int kRows>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  V sums[kRows][kVectors];
  const float* a[kRows];
  OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
    a[r] = tile.a + r * tile.a_stride;
    OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = splat(0);
    __builtin_prefetch(tile.c + r * tile.c_stride, 1);
    if (tile.addend) __builtin_prefetch(tile.addend + r * tile.c_stride);
  }

  const float* b = tile.b;
  const auto step = [&](int64_t k) OPSCOPE_INLINE {
    V right[kVectors];
    OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = load(b + v * kLanes);
    b += kWidth;
    OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
      const V left = splat(a[r][k]);
      OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
      }
    }
  };
  const float* prefetch = tile.prefetch;
  int64_t k = 0;
  for (const int64_t end = tile.k - kUnroll; k <= end; k += kUnroll, prefetch += kLineFloats) {
    __builtin_prefetch(prefetch, 0, 2);
    OPSCOPE_UNROLL for (int64_t u = 0; u < kUnroll; ++u) step(k + u);
  }
  for (; k < tile.k; ++k) step(k);

  const auto each = [&](const auto& work) OPSCOPE_INLINE {
    OPSCOPE_UNROLL for (int r = 0; r < kRows; ++r) {
      OPSCOPE_UNROLL for (int v = 0; v < kVectors; ++v) work(sums[r][v], r, v * kLanes);
    }
  };
  const int64_t stride = tile.c_stride;
  if (const float* bias = tile.bias) {
    each([&](V& sum, int64_t, int64_t j) HWY_ATTR { sum = hn::Add(sum, load(bias + j)); });
  }
  if (const float* addend = tile.addend) {
    each([&](V& sum, int64_t r, int64_t j)
             HWY_ATTR { sum = hn::Add(sum, load(addend + r * stride + j)); });
  }
  if (tile.clip) {
    const V low = splat(tile.clip->alpha);
    const V high = splat(tile.clip->beta);
    each([&](V& sum, int64_t, int64_t) HWY_ATTR { sum = clip(sum, low, high); });
  }
  each([&, c = tile.c](V& sum, int64_t r, int64_t j) HWY_ATTR { store(sum, c + r * stride + j); });
}

void multiply_rows(const Tile& tile, int64_t rows) {
  switch (rows) {
    case 6: return multiply_tile<6>(tile);
    case 5: return multiply_tile<5>(tile);
    case 4: return multiply_tile<4>(tile);
    case 3: return multiply_tile<3>(tile);
    case 2: return multiply_tile<2>(tile);
    default: return multiply_tile<1>(tile);
  }
}

/// A tile narrower than a panel, worked in a full-width copy.
void multiply_narrow(const Tile& tile, int64_t rows, int64_t columns) {
  float bias[kWidth] = {};
  float values[kTileRows * kWidth] = {};
  const std::size_t bytes = columns * sizeof(float);
  Tile wide = tile;
  wide.c = values;
  wide.c_stride = kWidth;
  if (tile.bias) wide.bias = static_cast<float*>(std::memcpy(bias, tile.bias, bytes));
  if (tile.addend) wide.addend = values;
  for (int64_t r = 0; tile.addend && r < rows; ++r) {
    std::memcpy(values + r * kWidth, tile.addend + r * tile.c_stride, bytes);
  }
  multiply_rows(wide, rows);
  for (int64_t r = 0; r < rows; ++r) {
    std::memcpy(tile.c + r * tile.c_stride, values + r * kWidth, bytes);
  }
}

void multiply(const GemmBlock& block) {
  const bool clips = block.activation.kind == Unary::kClip;
  Tile tile{};
  tile.a_stride = block.a_stride;
  tile.k = block.k;
  tile.c_stride = block.c_stride;
  tile.clip = clips ? &block.activation : nullptr;
  const int64_t panel_size = block.k * kWidth;
  for (int64_t j = 0; j < block.n; j += kWidth) {
    tile.b = block.b + j / kWidth * block.panel_stride;
    tile.bias = block.bias ? block.bias + j : nullptr;
    // Weights come from far away, so the first tiles of each panel fetch the next panel.
    const float* next = j + kWidth < block.n ? tile.b + block.panel_stride : block.b_next;
    int64_t fetched = next ? 0 : panel_size;
    for (int64_t i = 0, rows = 0; i < block.m; i += rows) {
      // Two middling tiles at the end are faster than a full one and a thin one.
      const int64_t left = block.m - i;
      rows = left <= kTileRows ? left : left < kTileRows + 4 ? (left + 1) / 2 : kTileRows;
      tile.a = block.a + i * block.a_stride;
      tile.c = block.c + i * block.c_stride + j;
      tile.addend = block.addend ? block.addend + i * block.c_stride + j : nullptr;
      tile.prefetch = fetched < panel_size ? next + fetched : tile.b;
      fetched += block.k / kUnroll * kLineFloats;
      if (j + kWidth <= block.n) {
        multiply_rows(tile, rows);
      } else {
        multiply_narrow(tile, rows, block.n - j);
      }
    }
  }
  if (clips || block.activation.kind == Unary::kIdentity) return;
  const auto activate = row_kernels().unary;
  for (int64_t i = 0; i < block.m; ++i) {
    float* row = block.c + i * block.c_stride;
    activate(block.activation, row, row, block.n);
  }
}

}  // namespace

const GemmKernels* gemm_table() {
  static constexpr GemmKernels kTable{kTileRows, kWidth, multiply};
  return &kTable;
}

}  // namespace opscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opscope {

HWY_EXPORT(gemm_table);

const GemmKernels& gemm_kernels() { return *HWY_DYNAMIC_DISPATCH(gemm_table)(); }

}  // namespace opscope
#endif
