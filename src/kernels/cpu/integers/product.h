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

/// A block of the left-hand matrix, as it is written for the micro-kernel.
struct LeftRows {
  std::byte* data;
  int64_t stride;
  ByteCode code;  ///< For quads, its flip is the one that gives the micro-kernel's bytes.
  bool quads;
  const IntegerKernels& kernels;

  /// To depths `at` on of these rows, each from `step` after the last.
  void copy(Range rows, int64_t at, const std::uint8_t* x, int64_t step, int64_t length) const;
  void pad(Range rows, int64_t at, int64_t length) const;
};

struct LeftMatrix {
  ByteCode code;
  const std::uint8_t* data = nullptr;  ///< If its rows lie in memory as they are,
  int64_t stride = 0;
  std::function<void(Range rows, const LeftRows& to)> gather{};  ///< and otherwise.
};

/// How [m,k] by [k,n] is shared among threads, and cut into blocks of rows.
class IntegerGemm {
 public:
  IntegerGemm(int64_t m, int64_t k, int64_t n, int threads);

  int parts() const { return plan_.parts(); }
  std::size_t part_bytes() const;

  /// Its corner lies at the output's `first_row` and `first_column`.
  void run(const KernelArgs& args, int part, std::byte* buffer, const LeftMatrix& a,
           const PackedBytes& b, const IntegerEpilogue& epilogue, int64_t first_row = 0,
           int64_t first_column = 0) const;

 private:
  GemmPlan plan_;
  int64_t depth_;
  int64_t stride_;     // In bytes, with room for 16 bits.
  int64_t width_ = 0;  // The columns that are summed at a time,
  int64_t band_ = 0;   // and the rows.
  int64_t block_rows_;
  const IntegerKernels* kernels_ = &integer_kernels();
  const ByteKernels* bytes_ = &byte_kernels();
};

}  // namespace opscope
