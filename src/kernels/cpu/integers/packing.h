// The right-hand matrix of an 8-bit product, in the form that a micro-kernel reads.
#pragma once

#include <bit>
#include <vector>

#include "kernels/cpu/products/gemm.h"
#include "kernels/cpu/simd/bytes.h"

namespace opscope {

struct ByteMatrix {
  const std::uint8_t* data = nullptr;
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t depth_stride = 0;
  int64_t column_stride = 0;
  bool is_signed = false;
  const std::uint8_t* zeros = nullptr;  ///< One for each column, or for all, or none.
  int64_t zero_step = 0;

  ByteMatrix part(Range some) const;

  /// A column's zero point, as an unsigned level.
  int zero(int64_t column) const {
    return (zeros ? zeros[column * zero_step] : 0) ^ (is_signed ? 0x80 : 0);
  }
};

/// Writes up to `width` columns, less their zero points, as [pair][width][2].
void pack_pairs(ByteMatrix matrix, int64_t width, std::int16_t* panel);

/// Panels of quads, or else of pairs.
class PackedBytes {
 public:
  /// Into `room`, which has `bytes_for` it, on the calling thread.
  PackedBytes(const ByteMatrix& matrix, std::byte* room);
  static std::size_t bytes_for(int64_t depth, int64_t columns);

  /// Into new memory, on all threads. Without a dot product, this may still choose quads.
  explicit PackedBytes(const ByteMatrix& matrix);

  /// What the choice between the forms depends on, for the cache of weights.
  static std::string format();

  bool has_quads() const { return quads_; }
  bool has_zeros() const { return has_zeros_; }

  /// The panel that starts at this column.
  BytePanel at(int64_t column) const;

 private:
  struct Excess {
    std::vector<std::int32_t> from;
    std::vector<std::int32_t> at;
    std::vector<std::int8_t> quads;
  };

  void lay_out(const ByteMatrix& matrix, bool quads);
  std::byte* panel(int64_t column) const { return data_ + (column >> width_bits_) * panel_bytes_; }
  void pack(const ByteMatrix& matrix, int64_t column);
  void take_out_excess(int64_t depth, int64_t column);

  int64_t width_ = byte_kernels().panel_width;
  int width_bits_ = std::countr_zero(static_cast<std::uint64_t>(width_));
  bool quads_ = false;
  bool has_zeros_ = false;
  int64_t panel_bytes_ = 0;
  std::byte* data_ = nullptr;
  Memory memory_;
  std::vector<Excess> excess_;  // By panel, if the CPU has no dot product.
};

}  // namespace opscope
