// What cuBLASLt and cuDNN are documented to compute for a problem, in plain loops. They use only
// the fields that the real libraries are given.
#pragma once

#include "kernels/cuda/gpu.h"

namespace opscope::testing {

void run_blas(const cuda::BlasProblem& problem, const cuda::Operands& operands);
void run_conv(const cuda::ConvProblem& problem, const cuda::Operands& operands);
void run_attention(const cuda::AttentionProblem& problem, const cuda::Operands& operands,
                   double closed_rows);

}  // namespace opscope::testing
