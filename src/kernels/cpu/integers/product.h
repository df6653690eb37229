// What the 8-bit kernels share.
#pragma once

#include "kernels/cpu/products/gemm.h"
#include "kernels/cpu/simd/integers.h"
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

  std::size_t terms_bytes() const { return 3 * padded_ * sizeof(float); }

  /// Works out each column's terms, at the start of the scratch memory.
  void prepare(const KernelArgs& args) const;

  /// `sums` holds those of these rows and columns of the output, and may be overwritten.
  void finish(const KernelArgs& args, std::int32_t* sums, int64_t stride, Range rows,
              Range columns) const;

 private:
  IntegerProduct roles_;
  int64_t columns_;
  int64_t padded_;
  int64_t scale_step_;
  DType output_;
  ByteCoding coding_;
  Unary activation_;
  bool rounds_at_once_;  // With no activation but a clip, the output's scale is part of the terms.
  const IntegerKernels* kernels_ = &integer_kernels();
};

/// The right-hand matrix of a product.
struct ByteMatrix {
  const std::uint8_t* data = nullptr;
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t depth_stride = 0;
  int64_t column_stride = 0;
  bool is_signed = false;
  const std::uint8_t* zeros = nullptr;  ///< One for each column, or for all, or none.
  int64_t zero_step = 0;

  std::size_t packed_bytes() const;

  /// As the micro-kernel's panels, less the zero points.
  void pack(std::int16_t* panels) const;
};

/// How [m,k] by [k,n] is shared among threads, and cut into blocks of rows.
class IntegerGemm {
 public:
  /// Writes rows of the left-hand matrix, `stride` apart.
  using Fetch = std::function<void(Range rows, std::int16_t* to, int64_t stride)>;

  IntegerGemm(int64_t m, int64_t k, int64_t n, int threads);

  int parts() const { return plan_.parts(); }
  std::size_t part_bytes() const;

  /// Its corner lies at the output's `first_row` and `first_column`.
  void run(const KernelArgs& args, int part, std::byte* buffer, const Fetch& fetch,
           const std::int16_t* panels, const IntegerEpilogue& epilogue, int64_t first_row = 0,
           int64_t first_column = 0) const;

 private:
  GemmPlan plan_;
  int64_t depth_;
  int64_t stride_;
  int64_t width_ = 0;  // Of the widest part's sums.
  int64_t block_rows_;
  const IntegerKernels* kernels_ = &integer_kernels();
};

}  // namespace opscope
