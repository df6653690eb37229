#include "kernels/cpu/products/gemm.h"

#include <array>
#include <cstring>
#include <vector>

#include "runtime/files.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

/// A panel's share of the level-1 cache, and a left-hand block's share of the level-2 cache.
constexpr int64_t kDeepestBlock = 384;
constexpr int64_t kBlockFloats = 80 * 1024;

/// Multiply-adds below which another thread costs more than it saves.
constexpr int64_t kLeastWorkPerThread = 1 << 16;

/// The even block size, a multiple of `unit`, that covers `total` in blocks of about `most`.
int64_t even_block(int64_t total, int64_t most, int64_t unit) {
  return round_up(ceil_div(total, ceil_div(total, most)), unit);
}

/// Along whichever axis lies closer together, a short aligned run at a time.
void decode_matrix(const MatrixView& from, float* to, int64_t stride) {
  constexpr int64_t kRun = 256;
  const bool by_rows = from.column_stride <= from.row_stride;
  const int64_t length = by_rows ? from.columns : from.rows;
  const auto size = static_cast<int64_t>(size_of(from.dtype));
  const int64_t step = (by_rows ? from.column_stride : from.row_stride) * size;
  const auto decode = plain_format(from.dtype).decode;
  alignas(float) std::array<char, kRun * sizeof(float)> stored;
  std::array<float, kRun> values;
  for (int64_t line = 0; line < (by_rows ? from.rows : from.columns); ++line) {
    for (int64_t at = 0; at < length; at += kRun) {
      const int64_t count = std::min(kRun, length - at);
      const int64_t i = by_rows ? line : at;
      const int64_t j = by_rows ? at : line;
      const auto* first = static_cast<const char*>(from.part({i, i}, {j, j}).data);
      for (int64_t n = 0; n < (step == size ? 1 : count); ++n)
        std::memcpy(&stored[n * size], first + n * step, step == size ? count * size : size);
      decode(stored.data(), by_rows ? to + i * stride + j : values.data(), count);
      for (int64_t n = 0; !by_rows && n < count; ++n) to[(i + n) * stride + j] = values[n];
    }
  }
}

/// Decodes a few panels at a time, which then stay in the cache for all the block's rows.
void multiply_decoded(const GemmKernels& kernels, const GemmBlock& block, const Panels& panels) {
  alignas(kHostAlignment) std::array<float, kDeepestBlock * kWidestPanel> floats;
  const int64_t panel = block.k * kernels.panel_width;
  const int64_t count =
      std::max<int64_t>(block.m > kernels.tile_rows ? floats.size() / panel : 0, 1);
  GemmBlock part = block;
  part.b = floats.data();
  part.b_next = nullptr;
  part.panel_stride = panel;
  for (int64_t j = 0; j < block.n; j += part.n) {
    part.n = std::min(count * kernels.panel_width, block.n - j);
    for (int64_t i = 0; i * kernels.panel_width < part.n; ++i) {
      panels.format->decode(panels.from((j / kernels.panel_width + i) * block.panel_stride).data,
                            floats.data() + i * panel, panel);
    }
    part.c = block.c + j;
    part.bias = block.bias ? block.bias + j : nullptr;
    part.addend = block.addend ? block.addend + j : nullptr;
    kernels.multiply(part);
  }
}

/// Rounds the block's rows to bfloat16, like its panels, which halves its depth.
void multiply_rounded(const GemmKernels& kernels, GemmBlock block) {
  thread_local std::vector<float> pairs;
  block.k /= 2;
  block.panel_stride /= 2;
  const int64_t stride = round_up(block.k, 16) | 16;
  pairs.resize(std::max<std::size_t>(pairs.size(), block.m * stride));
  kernels.round_to_pairs(block.a, block.a_stride, pairs.data(), stride, block.m, block.k);
  block.a = pairs.data();
  block.a_stride = stride;
  kernels.multiply_pairs(block);
}

}  // namespace

Range piece(int64_t total, int64_t unit, int64_t index, int64_t count) {
  const int64_t units = ceil_div(total, unit);
  return {std::min(units * index / count * unit, total),
          std::min(units * (index + 1) / count * unit, total)};
}

MatrixView MatrixView::part(Range row_range, Range column_range) const {
  const int64_t offset = row_range.begin * row_stride + column_range.begin * column_stride;
  const auto size = static_cast<int64_t>(dtype == DType::kFloat32 ? 4 : size_of(dtype));
  return {static_cast<const char*>(data) + offset * size,
          row_range.size(),
          column_range.size(),
          row_stride,
          column_stride,
          dtype};
}

void MatrixView::copy_to(float* to, int64_t stride) const {
  if (dtype != DType::kFloat32) return decode_matrix(*this, to, stride);
  if (row_stride == 1 && column_stride != 1) {
    return row_kernels().transpose(data, column_stride, to, stride, columns, rows);
  }
  constexpr int64_t kLine = 16;  // A copy of fixed size needs no call.
  for (int64_t i = 0; i < rows; ++i, to += stride) {
    const char* from = static_cast<const char*>(data) + i * row_stride * 4;
    if (column_stride != 1) {
      for (int64_t j = 0; j < columns; ++j) std::memcpy(to + j, from + j * column_stride * 4, 4);
    } else if (columns == kLine) {
      std::memcpy(to, from, kLine * 4);
    } else {
      std::memcpy(to, from, columns * 4);
    }
  }
}

void pack_panels(const MatrixView& b, float scale, float* panels) {
  const int64_t width = gemm_kernels().panel_width;
  if (b.columns % width != 0)
    std::fill_n(panels + b.columns / width * width * b.rows, width * b.rows, 0);
  // A band of rows at a time, so that a wide row-major source is read in order.
  const int64_t band = b.column_stride == 1 ? 16 : b.rows;
  for (int64_t k = 0; k < b.rows; k += band) {
    for (int64_t j = 0; j < b.columns; j += width) {
      b.part({k, std::min(k + band, b.rows)}, {j, std::min(j + width, b.columns)})
          .copy_to(panels + j * b.rows + k * width, width);
    }
  }
  if (scale == 1) return;
  row_kernels().binary(Binary::kMul, panels, 1, &scale, 0, panels, packed_size(b.rows, b.columns));
}

PackedWeights pack_weights(const MatrixView& b, float scale, DType factors,
                           const std::shared_ptr<const void>& owner) {
  const int64_t width = gemm_kernels().panel_width;
  const WeightFormat& format =
      weight_format(scale == 1 ? b.dtype : DType::kFloat32, factors, b.rows);
  const auto size = static_cast<int64_t>(size_of(format.dtype));
  const Memory memory = allocate_weights(packed_size(b.rows, b.columns) * size);
  const auto pack = [&](Range rows, Range all) {
    parallel_for(ceil_div(all.size(), width), 4, [&](int64_t begin, int64_t end) {
      // What has to be encoded, or is a part of each panel, goes through floats, 64 columns at a
      // time.
      const bool is_direct = !format.encode && rows.size() == b.rows;
      const int64_t together = is_direct ? (end - begin) * width : kWidestPanel;
      const int64_t last = std::min(all.begin + end * width, all.end);
      std::vector<float> floats(is_direct ? 0 : kWidestPanel * rows.size());
      for (int64_t j = all.begin + begin * width; j < last; j += together) {
        const Range columns{j, std::min(j + together, last)};
        std::byte* to = memory.get() + (j * b.rows + rows.begin * width) * size;
        pack_panels(b.part(rows, columns), scale,
                    is_direct ? reinterpret_cast<float*>(to) : floats.data());
        for (int64_t i = 0; !is_direct && i < columns.size();
             i += width, to += width * b.rows * size) {
          const float* panel = floats.data() + i * rows.size();
          format.encode ? format.encode(panel, to, width * rows.size())
                        : (void)std::memcpy(to, panel, width * rows.size() * size);
        }
      }
    });
  };
  // In bands along the file, so that a large matrix is never in memory twice.
  constexpr int64_t kBandElements = 4 << 20;
  const bool by_rows = b.row_stride > b.column_stride;
  const int64_t length = by_rows ? b.rows : b.columns;
  const int64_t band = round_up(kBandElements / (by_rows ? b.columns : b.rows) + 1, kWidestPanel);
  for (int64_t first = 0; first < length; first += band) {
    const Range some{first, std::min(first + band, length)};
    by_rows ? pack(some, {0, b.columns}) : pack({0, b.rows}, some);
    if (some.end < length)
      release_pages(owner, b.data,
                    some.end * std::max(b.row_stride, b.column_stride) * size_of(b.dtype));
  }
  return {{memory.get(), format.encode ? &format : nullptr}, memory};
}

GemmPlan::GemmPlan(int64_t m, int64_t k, int64_t n, int threads)
    : kernels_(&gemm_kernels()), m_(m), k_(k), n_(n) {
  const int64_t tiles = ceil_div(m, kernels_->tile_rows);
  const int64_t panels = ceil_div(n, kernels_->panel_width);
  const double work = static_cast<double>(std::max<int64_t>(m, 4) * k) * static_cast<double>(n);
  const auto useful = static_cast<int>(std::clamp<double>(work / kLeastWorkPerThread, 1, threads));
  // The grid whose largest part costs least, in multiply-adds for each step in depth. Steps before
  // and after this one mostly share out rows, so sharing out columns moves tensors between cores'
  // caches.
  constexpr int64_t kWeightCost = 3;
  constexpr int64_t kExchangeCost = 12;
  int64_t best = INT64_MAX;
  for (int down = 1; down <= std::min<int64_t>(useful, tiles); ++down) {
    const auto across = static_cast<int>(std::min<int64_t>(useful / down, panels));
    const int64_t height = ceil_div(m, down);
    const int64_t width = ceil_div(panels, across) * kernels_->panel_width;
    const int64_t exchanged = across > 1 ? height + height * width / k : 0;
    if (const int64_t cost = (height + kWeightCost) * width + kExchangeCost * exchanged;
        cost < best) {
      best = cost;
      row_parts_ = down;
      column_parts_ = across;
    }
  }
  block_depth_ = std::min(even_block(k, kDeepestBlock, 16), k);
  block_rows_ =
      even_block(ceil_div(m, row_parts_), std::min<int64_t>(kBlockFloats / block_depth_, 252),
                 kernels_->tile_rows);
}

Range GemmPlan::rows(int part) const { return piece(m_, 1, part / column_parts_, row_parts_); }

Range GemmPlan::columns(int part) const {
  return piece(n_, kernels_->panel_width, part % column_parts_, column_parts_);
}

Rows GemmPlan::fetch(const MatrixView& block, float* buffer) const {
  // Rows a multiple of 4 KiB apart compete for a few cache sets.
  const bool conflicts = block.row_stride % 1024 == 0 && block.rows > kernels_->tile_rows &&
                         n_ / column_parts_ > 4 * kernels_->panel_width;
  if ((block.column_stride == 1 || block.columns == 1) && !conflicts) {
    return {static_cast<const float*>(block.data), block.row_stride};
  }
  block.copy_to(buffer, buffer_stride());
  return {buffer, buffer_stride()};
}

void PackedProduct::operator()(const float* a, const GemmOperands& operands, float* scratch) const {
  parallel_parts(plan_.parts(), [&](int part) {
    GemmOperands own = operands;
    own.panels = own.panels.from(plan_.columns(part).begin * k_);
    plan_.run(plan_.rows(part), plan_.columns(part), own, [&](Range rows, Range depths) {
      return plan_.fetch(MatrixView{a, 0, 0, k_, 1}.part(rows, depths),
                         scratch + part * plan_.buffer_size());
    });
  });
}

void GemmPlan::multiply(const GemmOperands& operands, Rows a, Range rows, Range columns,
                        Range depths) const {
  const int64_t width = kernels_->panel_width;
  const int64_t corner = rows.begin * operands.c_stride + columns.begin;
  const bool first = depths.begin == 0;
  const bool last = depths.end == k_;
  const float* addend = first ? operands.residual : operands.c;
  const auto floats_at = [&](int64_t depth) {
    return static_cast<const float*>(operands.panels.from(depth * width).data);
  };
  const GemmBlock block{
      .m = rows.size(),
      .n = columns.size(),
      .k = depths.size(),
      .a = a.data,
      .a_stride = a.stride,
      .b = floats_at(depths.begin),
      .panel_stride = k_ * width,
      .b_next = last ? nullptr : floats_at(depths.end),
      .c = operands.c + corner,
      .c_stride = operands.c_stride,
      .bias = first && operands.bias ? operands.bias + columns.begin : nullptr,
      .addend = addend ? addend + corner : nullptr,
      .activation = last ? operands.activation : Unary{},
      .a_offsets = a.offsets,
  };
  if (!operands.panels.format) return kernels_->multiply(block);
  if (operands.panels.rounds_activations()) return multiply_rounded(*kernels_, block);
  multiply_decoded(*kernels_, block, operands.panels.from(depths.begin * width));
}

}  // namespace opscope
