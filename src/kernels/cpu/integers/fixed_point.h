#pragma once

#include <memory>
#include <vector>

#include "kernels/cpu/products/gemm.h"
#include "kernels/cpu/simd/integers.h"
#include "kernels/quantized.h"

namespace opscope {

/// The last stage of a product that has `factors`.
class FixedPointStage {
 public:
  /// The reason to decline.
  static std::optional<std::string> refusal(const KernelRequest& request, int64_t columns);

  FixedPointStage(const KernelRequest& request, int64_t columns);

  void finish(std::uint8_t* y, const std::int32_t* sums, int64_t stride, Range rows,
              Range columns) const;

 private:
  int64_t columns_;
  int64_t period_;  // Rows that are this many columns together are taken as one.
  std::vector<std::int32_t> bias_;
  std::vector<std::int32_t> multipliers_;
  std::vector<std::int32_t> shifts_;
  std::vector<double> factors_;
  std::vector<float> near_factors_;
  FixedPointRows bounds_;
  const IntegerKernels* kernels_ = &integer_kernels();
};

}  // namespace opscope
