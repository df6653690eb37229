// A panel of quads starts with its columns' totals and zero points.
#include "kernels/cpu/integers/packing.h"

#include <cstring>

#include "runtime/text.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

int64_t panel_size(int64_t depth, bool quads) {
  return byte_kernels().panel_width * (quads ? 8 + round_up(depth, 4) : 2 * round_up(depth, 2));
}

/// Calls `place(k, j, level)` for each element, as an unsigned level, in an order that suits both
/// sides' caches.
template <class Place>
void for_each_level(const ByteMatrix matrix, int64_t first, const Place& place) {
  constexpr int64_t kBand = 32;
  const int flip = matrix.is_signed ? 0x80 : 0;
  for (; first < matrix.depth; first += kBand) {
    for (int64_t j = 0; j < matrix.columns; ++j) {
      const std::uint8_t* from = matrix.data + j * matrix.column_stride;
      for (int64_t k = first, end = std::min(first + kBand, matrix.depth); k < end; ++k)
        place(k, j, from[k * matrix.depth_stride] ^ flip);
    }
  }
}

void pack_quads(const ByteMatrix matrix, int64_t width, std::int32_t* panel) {
  auto* quads = reinterpret_cast<std::uint32_t*>(panel + 2 * width);
  std::array<std::uint32_t, kWidestPanel> totals{};
  const std::uint32_t flips = matrix.is_signed ? 0x80808080 : 0;
  const int64_t step = matrix.depth_stride;
  const int64_t whole = matrix.depth / 4;
  for (int64_t quad = 0; quad < whole; ++quad) {
    for (int64_t j = 0; j < matrix.columns; ++j) {
      const std::uint8_t* from = matrix.data + 4 * quad * step + j * matrix.column_stride;
      std::uint32_t levels = 0;
      if (step == 1) {
        std::memcpy(&levels, from, sizeof(levels));
      } else {
        levels =
            from[0] | from[step] << 8 | from[2 * step] << 16 | std::uint32_t{from[3 * step]} << 24;
      }
      levels ^= flips;
      quads[quad * width + j] = levels ^ 0x80808080;
      totals[j] += ((levels & 0xFF00FF) + (levels >> 8 & 0xFF00FF)) * 0x10001 >> 16;
    }
  }
  for_each_level(matrix, 4 * whole, [&](int64_t k, int64_t j, int level) {
    quads[whole * width + j] |= static_cast<std::uint32_t>(level ^ 0x80) << k % 4 * 8;
    totals[j] += level;
  });
  for (int64_t j = 0; j < matrix.columns; ++j) {
    panel[j] = static_cast<std::int32_t>(totals[j] - matrix.depth * matrix.zero(j));
    panel[width + j] = matrix.zero(j) - 128;
  }
}

}  // namespace

void pack_pairs(const ByteMatrix matrix, int64_t width, std::int16_t* panel) {
  // Dense columns go in runs that the compiler can widen as vectors, and are then dealt out.
  constexpr int64_t kRun = 32;
  const int64_t whole = matrix.depth_stride == 1 ? matrix.depth / kRun * kRun : 0;
  const int flip = matrix.is_signed ? 0x80 : 0;
  std::array<int, kWidestPanel> zeros{};
  for (int64_t j = 0; j < matrix.columns; ++j) zeros[j] = matrix.zero(j);
  for (int64_t first = 0; first < whole; first += kRun) {
    for (int64_t j = 0; j < matrix.columns; ++j) {
      const std::uint8_t* from = matrix.data + j * matrix.column_stride + first;
      std::array<std::int16_t, kRun> run;
      for (int64_t k = 0; k < kRun; ++k)
        run[k] = static_cast<std::int16_t>((from[k] ^ flip) - zeros[j]);
#pragma GCC unroll 16
      for (int64_t k = 0; k < kRun; k += 2)
        std::memcpy(panel + (first + k) * width + 2 * j, &run[k], 4);
    }
  }
  for_each_level(matrix, whole, [&](int64_t k, int64_t j, int level) {
    panel[(k & ~1) * width + 2 * j + (k & 1)] = static_cast<std::int16_t>(level - zeros[j]);
  });
}

ByteMatrix ByteMatrix::part(Range some) const {
  ByteMatrix result = *this;
  result.data += some.begin * column_stride;
  result.columns = some.size();
  if (zeros) result.zeros += some.begin * zero_step;
  return result;
}

std::size_t PackedBytes::bytes_for(int64_t depth, int64_t columns) {
  return round_up(
      ceil_div(columns, byte_kernels().panel_width) * panel_size(depth, byte_kernels().has_dot),
      64);
}

std::string PackedBytes::format() {
  const ByteKernels& kernels = byte_kernels();
  return strf("{} in panels of {}",
              kernels.has_dot    ? "quads"
              : kernels.multiply ? "either"
                                 : "pairs",
              byte_kernels().panel_width);
}

void PackedBytes::lay_out(const ByteMatrix& matrix, bool quads) {
  quads_ = quads;
  panel_bytes_ = panel_size(matrix.depth, quads);
  has_zeros_ = false;
  for (int64_t j = 0; quads && j < matrix.columns; ++j) has_zeros_ |= matrix.zero(j) != 128;
}

void PackedBytes::pack(const ByteMatrix& matrix, int64_t column) {
  const ByteMatrix own = matrix.part({column, std::min(column + width_, matrix.columns)});
  if (own.columns < width_ || own.depth % 4 != 0)
    std::fill_n(panel(column), panel_bytes_, std::byte{});
  quads_ ? pack_quads(own, width_, reinterpret_cast<std::int32_t*>(panel(column)))
         : pack_pairs(own, width_, reinterpret_cast<std::int16_t*>(panel(column)));
}

PackedBytes::PackedBytes(const ByteMatrix& matrix, std::byte* room) : data_(room) {
  lay_out(matrix, byte_kernels().has_dot);
  for (int64_t column = 0; column < matrix.columns; column += width_) pack(matrix, column);
}

// Without a dot product, quads take three instructions where pairs take four. Each vector that
// could saturate is done twice, so they pay only if few do. The first panel stands for all.
PackedBytes::PackedBytes(const ByteMatrix& matrix) {
  constexpr int64_t kQuadsForEachExcess = 4;
  const ByteKernels& kernels = byte_kernels();
  const int64_t panels = ceil_div(matrix.columns, width_);
  const auto pack_some = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      pack(matrix, i * width_);
      if (!excess_.empty()) take_out_excess(matrix.depth, i * width_);
    }
  };
  for (const bool quads : {kernels.multiply != nullptr, false}) {
    lay_out(matrix, quads);
    memory_ = allocate(panels * panel_bytes_);
    data_ = memory_.get();
    excess_.assign(quads && !kernels.has_dot ? panels : 0, {});
    pack_some(0, 1);
    if (excess_.empty() ||
        std::ssize(excess_[0].at) * kQuadsForEachExcess <=
            ceil_div(matrix.depth, 4) * ceil_div(std::min(matrix.columns, width_), kernels.lanes))
      break;
  }
  parallel_for(panels - 1, ceil_div(1024, matrix.depth),
               [&](int64_t begin, int64_t end) { pack_some(begin + 1, end + 1); });
}

void PackedBytes::take_out_excess(int64_t depth, int64_t column) {
  Excess& excess = excess_[column / width_];
  const ByteKernels& kernels = byte_kernels();
  const int64_t size = 4 * kernels.lanes;
  excess.from = {0};
  for (int64_t first = 0; first < 4 * width_; first += size) {
    auto* quad = reinterpret_cast<std::int8_t*>(panel(column)) + 8 * width_ + first;
    for (std::int32_t at = 0; at < depth; at += 4, quad += 4 * width_) {
      if (!kernels.saturates(quad)) continue;
      excess.at.push_back(at);
      const auto seconds = excess.quads.insert(excess.quads.end(), size, 0);
      for (int64_t i = 1; i < size; i += 2) std::swap(quad[i], seconds[i]);
    }
    excess.from.push_back(static_cast<std::int32_t>(excess.at.size()));
  }
}

BytePanel PackedBytes::at(int64_t column) const {
  if (!quads_) return {reinterpret_cast<const std::int8_t*>(panel(column))};
  const auto* totals = reinterpret_cast<const std::int32_t*>(panel(column));
  BytePanel result{reinterpret_cast<const std::int8_t*>(totals + 2 * width_), totals,
                   has_zeros_ ? totals + width_ : nullptr};
  if (excess_.empty() || excess_[column / width_].at.empty()) return result;
  const Excess& excess = excess_[column / width_];
  result.excess = excess.quads.data();
  result.excess_at = excess.at.data();
  result.excess_from = excess.from.data();
  return result;
}

}  // namespace opscope
