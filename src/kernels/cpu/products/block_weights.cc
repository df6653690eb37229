#include "kernels/cpu/products/block_weights.h"

#include <cmath>
#include <cstring>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/weight_cache.h"
#include "runtime/elements.h"
#include "runtime/files.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

/// Weights as a file has them.
struct StoredBlocks {
  explicit StoredBlocks(const KernelRequest& request)
      : levels(request.inputs[1].constant), is_packed(request.block == 0) {
    const bool is_fused = request.op == fused::kBlockMatMul;
    scales = request.inputs[is_fused ? fused::kBlockScales : int{BlockedWeights::kScales}].constant;
    if (const int at = is_fused ? fused::kBlockZeros : int{BlockedWeights::kZeros}; request.has(at))
      zeros = request.inputs[at].constant;
    if (is_packed) {
      sizes = blocked_weights(request.attrs());
    } else {
      const Shape& shape = request.shape(1);
      sizes = {shape[0], shape[1], request.block, ceil_div(shape[0], request.block),
               is_nibble(levels->dtype) ? 4 : 8};
    }
  }

  /// What makes signed levels unsigned.
  int shift() const { return is_signed(levels->dtype) ? 1 << (sizes.bits - 1) : 0; }

  /// Scales are a fifth of what a decoder reads, and those made from 16-bit weights often fit 16
  /// bits.
  DType scale_dtype() const {
    constexpr int64_t kRun = 1024;
    std::array<float, kRun> given;
    std::array<float, kRun> narrowed;
    const Tensor all = is_packed ? Tensor() : scales->dense();
    const auto* data = is_packed ? scales->data : static_cast<const std::byte*>(all.raw_data());
    for (const DType dtype : {DType::kBFloat16, DType::kFloat16}) {
      bool fits = true;
      for (int64_t at = 0; fits && at < sizes.n * sizes.blocks; at += kRun) {
        const int64_t count = std::min(kRun, sizes.n * sizes.blocks - at);
        MatrixView{data + at * size_of(scales->dtype), 1, count, count, 1, scales->dtype}.copy_to(
            given.data(), count);
        round_floats(given.data(), narrowed.data(), count, dtype);
        fits = std::memcmp(given.data(), narrowed.data(), count * sizeof(float)) == 0;
        // The kernels widen a float16 by a product, which suits only normal numbers and zero.
        for (int64_t i = 0; dtype == DType::kFloat16 && i < count; ++i)
          fits &= given[i] == 0 || (std::abs(given[i]) >= 0x1p-14F && std::abs(given[i]) <= 65504);
      }
      if (fits) return dtype;
    }
    return DType::kFloat32;
  }

  BlockFormat format() const {
    const bool is_middle = is_packed ? sizes.bits > 2 : shift() > 0;
    const int zero_bytes = !zeros ? (is_middle ? 0 : 1) : is_float(zeros->dtype) ? 4 : 1;
    return {std::max(sizes.bits, 4), scale_dtype(), zero_bytes, sizes.block, sizes.blocks};
  }

  int level(int64_t k, int64_t column) const {
    if (is_packed) return packed_level(levels->data + column * sizes.row_bytes(), k, sizes.bits);
    if (k >= sizes.k) return 0;
    const auto byte =
        static_cast<int>(levels->data[k * levels->strides[0] + column * levels->strides[1]]);
    return (byte + shift()) & ((1 << sizes.bits) - 1);
  }

  float term(const Strided& terms, int64_t block, int64_t column) const {
    const int64_t at = is_packed ? column * sizes.blocks + block
                                 : block * terms.strides[0] + column * terms.strides[1];
    return static_cast<float>(load_element<double>(terms.dtype, terms.data, at));
  }

  float zero(int64_t block, int64_t column) const {
    if (!zeros) return is_packed ? static_cast<float>(1 << (sizes.bits - 1)) : 0;
    if (!is_packed || is_float(zeros->dtype))
      return term(*zeros, block, column) + static_cast<float>(shift());
    return static_cast<float>(
        packed_level(zeros->data + column * sizes.zero_row_bytes(), block, sizes.bits));
  }

  Constant levels;
  Constant scales;
  Constant zeros;
  bool is_packed;  ///< As MatMulNBits has them. Otherwise [k, n], with scales of [blocks, n].
  BlockedWeights sizes;
};

void pack_block(const StoredBlocks& stored, const BlockFormat& format, int64_t block, Range columns,
                const float* scales, std::byte* to, int64_t width) {
  convert_run(DType::kFloat32, scales, format.scales, to, columns.size());
  to += format.scale_bytes() * width;
  for (int64_t j = 0; format.zero_bytes > 0 && j < columns.size(); ++j) {
    const float zero = stored.zero(block, columns.begin + j);
    format.zero_bytes == 4 ? std::memcpy(to + 4 * j, &zero, 4)
                           : std::memset(to + j, static_cast<int>(zero), 1);
  }
  to += format.zero_bytes * width;
  const int per_word = 32 / format.bits;
  const int64_t words = format.block / per_word;
  if (stored.is_packed && stored.sizes.bits == format.bits) {
    const int64_t row_bytes = stored.sizes.row_bytes();
    return row_kernels().transpose(
        stored.levels->data + columns.begin * row_bytes + block * words * 4, row_bytes / 4, to,
        width, columns.size(), words);
  }
  for (int64_t word = 0; word < words; ++word) {
    for (int64_t j = 0; j < columns.size(); ++j) {
      std::uint32_t bits = 0;
      for (int i = 0; i < per_word; ++i) {
        const int level =
            stored.level(block * format.block + word * per_word + i, columns.begin + j);
        bits |= static_cast<std::uint32_t>(level) << i * format.bits;
      }
      std::memcpy(to + 4 * (word * width + j), &bits, 4);
    }
  }
}

void pack_block_panel(const StoredBlocks& stored, const BlockFormat& format, Range columns,
                      int64_t width, std::byte* panel) {
  if (columns.size() < width) std::memset(panel, 0, width * format.column_bytes());
  const Strided& given = *stored.scales;
  const MatrixView all{given.data,
                       format.blocks,
                       columns.end,
                       stored.is_packed ? 1 : given.strides[0],
                       stored.is_packed ? format.blocks : given.strides[1],
                       given.dtype};
  std::vector<float> scales(format.blocks * width);
  all.part({0, format.blocks}, columns).copy_to(scales.data(), width);
  for (int64_t block = 0; block < format.blocks; ++block)
    pack_block(stored, format, block, columns, &scales[block * width],
               panel + block * format.block_bytes() * width, width);
}

BlockWeights pack_blocks(const StoredBlocks& stored, int64_t width) {
  const BlockFormat format = stored.format();
  const int64_t n = stored.sizes.n;
  const Memory memory = allocate_weights(round_up(n, width) * format.column_bytes());
  // A few megabytes at a time, so that a large matrix is never in memory twice.
  const int64_t together = round_up((int64_t{2} << 20) / format.column_bytes() + 1, width);
  for (int64_t first = 0; first < n; first += together) {
    const int64_t count = std::min(together, n - first);
    parallel_for(ceil_div(count, width), 4, [&](int64_t begin, int64_t end) {
      for (int64_t j = first + begin * width; j < first + end * width; j += width) {
        pack_block_panel(stored, format, {j, std::min(j + width, n)}, width,
                         memory.get() + j * format.column_bytes());
      }
    });
    if (!stored.is_packed) continue;
    release_pages(stored.levels->owner, stored.levels->data,
                  (first + count) * stored.sizes.row_bytes());
  }
  return {format, memory};
}

/// Packed levels, scales and zero points are the same whatever shapes they are given.
std::pair<std::string, std::vector<Constant>> cache_key(const BlockedWeights& sizes,
                                                        std::vector<Constant> sources,
                                                        bool is_packed) {
  for (Constant& source : sources) {
    if (source && is_packed)
      source =
          std::make_shared<const Strided>(source->view({{element_count(source->shape)}, {1}, 0}));
  }
  return {strf("{} columns in blocks of {} by {} bits, in panels of {}", sizes.n, sizes.block,
               sizes.bits, gemm_kernels().panel_width),
          sources};
}

}  // namespace

std::optional<std::string> not_packable(const KernelRequest& request) {
  const std::vector<std::string>& names = request.node->inputs;
  if (request.block == 0 && names.size() > BlockedWeights::kGroups &&
      !names[BlockedWeights::kGroups].empty())
    return "needs blocks of neighbouring depths, got g_idx";
  const bool is_fused = request.op == fused::kBlockMatMul;
  const int scales = is_fused ? fused::kBlockScales : int{BlockedWeights::kScales};
  for (const int input : {1, scales, scales + 1}) {
    if (!request.has(input)) continue;
    const Constant& constant = request.inputs[input].constant;
    if (!constant || (request.block == 0 && !is_row_major(constant->shape, constant->strides)))
      return "needs constant weights, scales and zero points, as the file stores them";
  }
  return std::nullopt;
}

std::shared_ptr<const BlockWeights> block_weights(const KernelRequest& request) {
  const StoredBlocks stored(request);
  const auto [format, sources] =
      cache_key(stored.sizes, {stored.levels, stored.scales, stored.zeros}, stored.is_packed);
  return cached_weights(format, sources,
                        [&] { return pack_blocks(stored, gemm_kernels().panel_width); });
}

std::shared_ptr<const BlockWeights> block_weights_if_any(const BlockedWeights& sizes,
                                                         const std::vector<Constant>& stored) {
  const auto [format, sources] = cache_key(sizes, stored, true);
  return std::static_pointer_cast<const BlockWeights>(find_weights(format, sources));
}

void BlockWeights::decode_column(int64_t column, int64_t depth, float* to) const {
  const int64_t width = gemm_kernels().panel_width;
  std::array<float, 16 * kWidestPanel> floats;
  for (int64_t k = 0; k < depth; k += 16) {
    block_kernels().decode(format, panels.get() + column / width * width * format.column_bytes(), k,
                           k + 16, floats.data());
    for (int64_t i = 0; i < std::min<int64_t>(16, depth - k); ++i)
      to[k + i] = floats[i * width + column % width];
  }
}

bool quantizes_activations(const KernelRequest& request) {
  return request.attrs().integer_or("accuracy_level", 0) == 4 && block_kernels().quantize;
}

void multiply_blocks(const BlockProduct& p, float* scratch) {
  constexpr int64_t kMostRowsUndecoded = 2;
  const BlockKernels& blocks = block_kernels();
  if (p.rows <= kMostRowsUndecoded) return blocks.multiply(p);
  const GemmKernels& gemm = gemm_kernels();
  const int64_t depth = kDecodedFloats / kWidestPanel;
  for (int64_t j = 0; j < p.columns; j += kWidestPanel) {
    const int64_t columns = std::min(kWidestPanel, p.columns - j);
    for (int64_t k = 0; k < p.format.depth(); k += depth) {
      const int64_t end = std::min(k + depth, p.format.depth());
      for (int64_t i = 0; i < columns; i += gemm.panel_width)
        blocks.decode(p.format, p.panels + (j + i) * p.format.column_bytes(), k, end,
                      scratch + i * depth);
      const float* addend = k > 0 ? p.c : p.addend;
      gemm.multiply({.m = p.rows,
                     .n = columns,
                     .k = end - k,
                     .a = reinterpret_cast<const float*>(p.a) + k,
                     .a_stride = p.a_stride / 4,
                     .b = scratch,
                     .panel_stride = depth * gemm.panel_width,
                     .c = p.c + j,
                     .c_stride = p.c_stride,
                     .bias = k == 0 && p.bias ? p.bias + j : nullptr,
                     .addend = addend ? addend + j : nullptr});
    }
  }
}

}  // namespace opscope
