#include "kernels/cpu/products/block_weights.h"

#include <cstring>

#include "graph/ops/decoders.h"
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

  BlockFormat format() const {
    const bool is_middle = is_packed ? sizes.bits > 2 : shift() > 0;
    const int zero_bytes = !zeros ? (is_middle ? 0 : 1) : is_float(zeros->dtype) ? 4 : 1;
    return {std::max(sizes.bits, 4), zero_bytes, sizes.block, sizes.blocks};
  }

  int level(int64_t k, int64_t column) const {
    if (is_packed) return packed_level(levels->data + column * sizes.row_bytes(), k, sizes.bits);
    if (k >= sizes.k) return 0;
    const auto byte = static_cast<int>(levels->data[k * levels->strides[0] + column * levels->strides[1]]);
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

void pack_block_panel(const StoredBlocks& stored, const BlockFormat& format, Range columns,
                      int64_t width, std::byte* panel) {
  if (columns.size() < width) std::memset(panel, 0, width * format.column_bytes());
  auto* scales = reinterpret_cast<float*>(panel);
  float* zeros = scales + format.blocks * width;
  auto* words = reinterpret_cast<std::uint32_t*>(panel + format.head_bytes() * width);
  const int64_t word_count = format.depth() * format.bits / 32;
  if (stored.is_packed) {
    MatrixView{stored.scales->data, format.blocks, columns.end, 1, format.blocks, stored.scales->dtype}
        .part({0, format.blocks}, columns)
        .copy_to(scales, width);
  }
  for (int64_t block = 0; block < format.blocks; ++block) {
    for (int64_t j = 0, at = block * width; j < columns.size(); ++j, ++at) {
      const int64_t column = columns.begin + j;
      if (!stored.is_packed) scales[at] = stored.term(*stored.scales, block, column);
      if (format.zero_bytes == 4) zeros[at] = stored.zero(block, column);
      if (format.zero_bytes == 1)
        reinterpret_cast<std::uint8_t*>(zeros)[at] = static_cast<std::uint8_t>(stored.zero(block, column));
    }
  }
  if (stored.is_packed && stored.sizes.bits == format.bits) {
    return row_kernels().transpose(stored.levels->data + columns.begin * stored.sizes.row_bytes(),
                                   word_count, words, width, columns.size(), word_count);
  }
  const int per_word = 32 / format.bits;
  for (int64_t word = 0; word < word_count; ++word) {
    for (int64_t j = 0; j < columns.size(); ++j) {
      std::uint32_t bits = 0;
      for (int i = 0; i < per_word; ++i)
        bits |= static_cast<std::uint32_t>(stored.level(word * per_word + i, columns.begin + j)) << i * format.bits;
      words[word * width + j] = bits;
    }
  }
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
    release_pages(stored.levels->owner, stored.levels->data, (first + count) * stored.sizes.row_bytes());
  }
  return {format, memory};
}

}  // namespace

std::optional<std::string> not_packable(const KernelRequest& request) {
  const std::vector<std::string>& names = request.node->inputs;
  if (request.block == 0 && names.size() > BlockedWeights::kGroups && !names[BlockedWeights::kGroups].empty())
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
  const int64_t width = gemm_kernels().panel_width;
  return cached_weights(
      strf("blocks of {} by {} bits in panels of {} from {}", stored.sizes.block, stored.sizes.bits, width, stored.sizes.n),
      {stored.levels, stored.scales, stored.zeros}, [&] { return pack_blocks(stored, width); });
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
        blocks.decode(p.format, p.panels + (j + i) * p.format.column_bytes(), k, end, scratch + i * depth);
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
