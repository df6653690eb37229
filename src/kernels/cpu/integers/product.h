// What the 8-bit kernels share.
#pragma once

#include "kernels/cpu/integers/fixed_point.h"
#include "kernels/cpu/integers/packing.h"
#include "kernels/quantized.h"

namespace opscope {

/// The scale and the zero point of an 8-bit tensor, which a run may be the first to know.
class ByteCoding {
 public:
  /// Either input may be omitted or kNone.
  ByteCoding(const KernelRequest& request, DType dtype, int scale, int zero);

  /// By element `index` of those inputs.
  ByteCode operator()(const KernelArgs& args, int64_t index = 0) const;

 private:
  bool signed_;
  int scale_;
  int zero_;
};

/// DynamicQuantizeLinear's, for a range that holds 0.
ByteCode code_spanning(float low, float high);

/// The reason to decline unless the scales are float32, with one for the input and one for the
/// output, and the weights have one scale and zero point or one for each of `columns`.
std::optional<std::string> not_plain_integer_product(const KernelRequest& request, int64_t columns);

/// Turns exact sums into the output.
class IntegerEpilogue {
 public:
  IntegerEpilogue(const KernelRequest& request, int64_t columns);

  std::size_t terms_bytes() const { return 3 * padded_ * sizeof(float) + kHostAlignment; }

  /// Works out each column's terms, at the start of the scratch memory.
  void prepare(const KernelArgs& args) const;

  /// `sums` holds those of these rows and columns of the output, and may be overwritten.
  void finish(const KernelArgs& args, std::int32_t* sums, int64_t stride, Range rows,
              Range columns) const;

 private:
  /// What follows the columns' terms.
  struct Rounding {
    ByteCode code;
    std::array<float, 2> bounds;  ///< In levels from the zero point.
  };

  Rounding& rounding(const KernelArgs& args) const {
    return *reinterpret_cast<Rounding*>(args.scratch + terms_bytes() - kHostAlignment);
  }

  IntegerProduct roles_;
  int64_t columns_;
  int64_t padded_;
  int64_t scale_step_;
  DType output_;
  ByteCoding coding_;
  Unary activation_;
  bool rounds_at_once_;  // With no activation but a clip, the output's scale is part of the terms.
  std::shared_ptr<const FixedPointStage> fixed_point_;  // In place of all those.
  const IntegerKernels* kernels_ = &integer_kernels();
  const RowKernels* rows_ = &row_kernels();
};

struct LeftMatrix {
  ByteCode code;
  const std::uint8_t* data = nullptr;
  int64_t stride = 0;

  // In place of the stride, as in a ByteBlock. The data is then as `copy_for_product` leaves it.
  const std::int32_t* row_at = nullptr;
  const std::int32_t* word_at = nullptr;
};

/// Writes levels as the micro-kernel reads them: in a byte each for quads, or else in two.
void copy_for_product(const Runs& runs, ByteCode code, bool quads);

/// How [m,k] by [k,n] is shared among threads, and cut into blocks of rows.
class IntegerGemm {
 public:
  IntegerGemm(int64_t m, int64_t k, int64_t n, int threads);

  int parts() const { return static_cast<int>(shares_.size()); }
  std::size_t part_bytes() const;

  /// Its corner lies at the output's `first_row` and `first_column`.
  void run(const KernelArgs& args, int part, std::byte* buffer, const LeftMatrix& a,
           const PackedBytes& b, const IntegerEpilogue& epilogue, int64_t first_row = 0,
           int64_t first_column = 0) const;

 private:
  int64_t depth_;
  int64_t stride_;     // In bytes, with room for 16 bits.
  int64_t width_ = 0;  // The columns that are summed at a time,
  int64_t band_ = 0;   // and the rows.
  int64_t block_rows_;
  std::vector<std::pair<Range, Range>> shares_;  // Each part's rows and columns.
  const ByteKernels* bytes_ = &byte_kernels();
};

}  // namespace opscope
