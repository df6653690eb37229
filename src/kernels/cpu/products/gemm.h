// Matrix products: packing, cache blocking and sharing among threads, around the micro-kernel.
#pragma once

#include <algorithm>
#include <memory>

#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/weight_formats.h"
#include "runtime/memory.h"
#include "runtime/strided.h"

namespace opscope {

struct KernelRequest;

inline constexpr int64_t kWidestPanel = 64;  // AVX-512's.

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

/// Piece `index` of `total` cut into `count` pieces, each a multiple of `unit` but for the last.
Range piece(int64_t total, int64_t unit, int64_t index, int64_t count);

/// A matrix of floats, or of weights in 16 bits, with any strides, at any alignment.
struct MatrixView {
  const void* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  DType dtype = DType::kFloat32;

  MatrixView part(Range row_range, Range column_range) const;

  /// Copies it to row-major float32 storage whose rows are `stride` apart.
  void copy_to(float* to, int64_t stride) const;
};

/// The floats that `pack_panels` writes.
inline int64_t packed_size(int64_t rows, int64_t columns) {
  return rows * round_up(columns, gemm_kernels().panel_width);
}

/// Rewrites the right-hand matrix as the micro-kernel's panels, each value times `scale`.
void pack_panels(const MatrixView& b, float scale, float* panels);

/// A product's right-hand matrix, from one of its panels on.
struct Panels {
  const void* data = nullptr;
  const WeightFormat* format = nullptr;  ///< Null for float32.

  Panels from(int64_t element) const {
    return {static_cast<const char*>(data) + element * (format ? size_of(format->dtype) : 4),
            format};
  }

  bool rounds_activations() const { return format && format->activations != DType::kFloat32; }
};

struct PackedWeights : Panels {
  Memory memory;
};

/// The same into new memory, on all threads. Weights keep their dtype unless they are scaled. If
/// `owner` is a mapped file, its pages are let go of on the way.
PackedWeights pack_weights(const MatrixView& b, float scale, DType factors = DType::kFloat32,
                           const std::shared_ptr<const void>& owner = {});

/// A MatMul's or a Gemm's through the cache. Null unless they are a constant, and one matrix.
std::shared_ptr<const PackedWeights> packed_weights(const KernelRequest& request);

/// Those that some MatMul has made of this matrix, with its elements as they are. Otherwise null.
std::shared_ptr<const PackedWeights> packed_weights_if_any(const Constant& matrix);

/// Rows of the left-hand matrix, ready for the micro-kernel.
struct Rows {
  const float* data;
  int64_t stride;
  const std::int32_t* offsets = nullptr;  ///< As GemmBlock's.
};

/// c = activation(a * b + bias + residual).
struct GemmOperands {
  Panels panels{};  ///< Of the columns being computed, from the first of them.
  float* c = nullptr;
  int64_t c_stride = 0;
  const float* bias = nullptr;
  const float* residual = nullptr;  ///< Laid out as `c`, and possibly `c` itself.
  Unary activation{};
};

/// How one [m,k] by [k,n] product is cut into parts for threads, and each part into blocks for the
/// caches. Only the depth of a block affects rounding, and it does not depend on the threads.
class GemmPlan {
 public:
  GemmPlan(int64_t m, int64_t k, int64_t n, int threads);

  int parts() const { return row_parts_ * column_parts_; }
  Range rows(int part) const;
  Range columns(int part) const;
  int64_t block_depth() const { return block_depth_; }

  /// The floats, and the row stride, of the buffer that a part's `fetch` may fill.
  int64_t buffer_size() const { return block_rows_ * buffer_stride(); }
  int64_t buffer_stride() const { return round_up(block_depth_, 16) | 16; }

  /// Rows of a plain matrix: in place if the micro-kernel reads them well there, else copied.
  Rows fetch(const MatrixView& block, float* buffer) const;

  /// Computes these rows and columns. `fetch(rows, depths)` gives each block of the left-hand
  /// matrix as `Rows`.
  template <class Fetch>
  void run(Range all, Range across, const GemmOperands& operands, const Fetch& fetch) const {
    for (int64_t i = all.begin; i < all.end; i += block_rows_) {
      const Range some{i, std::min(i + block_rows_, all.end)};
      for (int64_t k = 0; k < k_; k += block_depth_) {
        const Range depths{k, std::min(k + block_depth_, k_)};
        multiply(operands, fetch(some, depths), some, across, depths);
      }
    }
  }

 private:
  void multiply(const GemmOperands& operands, Rows a, Range rows, Range columns,
                Range depths) const;

  const GemmKernels* kernels_;
  int64_t m_;
  int64_t k_;
  int64_t n_;
  int row_parts_ = 1;
  int column_parts_ = 1;
  int64_t block_rows_ = 0;
  int64_t block_depth_ = 0;
};

/// A row-major [m,k] matrix times packed weights, on as many threads as it deserves.
class PackedProduct {
 public:
  PackedProduct(int64_t m, int64_t k, int64_t n, int threads) : plan_(m, k, n, threads), k_(k) {}

  int64_t scratch_floats() const { return plan_.parts() * plan_.buffer_size(); }

  /// `operands.panels` are those of all the columns.
  void operator()(const float* a, const GemmOperands& operands, float* scratch) const;

 private:
  GemmPlan plan_;
  int64_t k_;
};

}  // namespace opscope
