#include <cublasLt.h>

#include "kernels/cuda/nvidia/libraries.h"
#include "runtime/errors.h"

namespace opscope::cuda {
namespace {

void check_blas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(ErrorCode::kDevice,
              strf("cuBLASLt: {}", std::string(cublasLtGetStatusString(status))));
}

using Layout = std::shared_ptr<cublasLtMatrixLayoutOpaque_t>;
using Description = std::shared_ptr<cublasLtMatmulDescOpaque_t>;

cudaDataType blas_type(DType dtype) {
  return dtype == DType::kFloat16    ? CUDA_R_16F
         : dtype == DType::kBFloat16 ? CUDA_R_16BF
                                     : CUDA_R_32F;
}

/// `rows` and `columns` are those after any transposition; cuBLASLt wants the stored ones.
Layout make_layout(cudaDataType type, int64_t rows, int64_t columns,
                   const BlasProblem::Matrix& matrix, int64_t batch) {
  if (matrix.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t made = nullptr;
  check_blas(cublasLtMatrixLayoutCreate(&made, type, rows, columns, matrix.leading));
  Layout layout(made, cublasLtMatrixLayoutDestroy);
  if (batch == 1) return layout;
  const auto count = static_cast<std::int32_t>(batch);
  check_blas(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
                                              sizeof(count)));
  check_blas(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                              &matrix.batch_stride, sizeof(matrix.batch_stride)));
  return layout;
}

template <class T>
void set(const Description& description, cublasLtMatmulDescAttributes_t attribute, T value) {
  check_blas(cublasLtMatmulDescSetAttribute(description.get(), attribute, &value, sizeof(T)));
}

Description make_description(const BlasProblem& problem, Precision precision) {
  // Plain CUBLAS_COMPUTE_32F never uses TF32. With 16-bit inputs it means summing in float32.
  cublasLtMatmulDesc_t made = nullptr;
  const bool tf32 = precision == Precision::kTf32 && problem.factors == DType::kFloat32;
  check_blas(cublasLtMatmulDescCreate(
      &made, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
  Description description(made, cublasLtMatmulDescDestroy);
  set<std::int32_t>(description, CUBLASLT_MATMUL_DESC_TRANSA,
                    problem.w.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<std::int32_t>(description, CUBLASLT_MATMUL_DESC_TRANSB,
                    problem.x.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  const Extras& extras = problem.extras;
  std::uint32_t epilogue = extras.bias ? CUBLASLT_EPILOGUE_BIAS : 0;
  if (extras.activation == Extras::kRelu) epilogue |= CUBLASLT_EPILOGUE_RELU;
  if (extras.activation == Extras::kGeluTanh)
    epilogue |= CUBLASLT_EPILOGUE_GELU;  // It is the tanh form.
  if (epilogue != 0) set(description, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
  // The heuristic never reads the bias, but takes its alignment from the pointer.
  if (extras.bias)
    set<std::uintptr_t>(description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, kLibraryAlignment);
  return description;
}

std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> make_preference(DType result) {
  cublasLtMatmulPreference_t made = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&made));
  std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> preference(made,
                                                               cublasLtMatmulPreferenceDestroy);
  const std::uint64_t workspace = kWorkspaceLimit;
  check_blas(cublasLtMatmulPreferenceSetAttribute(made, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                  &workspace, sizeof(workspace)));
  // A sum that is split among blocks is joined in float32.
  const std::uint32_t reductions =
      is_half(result) ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE : CUBLASLT_REDUCTION_SCHEME_MASK;
  check_blas(cublasLtMatmulPreferenceSetAttribute(made, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                  &reductions, sizeof(reductions)));
  const std::uint32_t alignment = kLibraryAlignment;  // The default would promise 256 bytes.
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    check_blas(cublasLtMatmulPreferenceSetAttribute(made, operand, &alignment, sizeof(alignment)));
  }
  return preference;
}

}  // namespace

Blas::Blas(cudaStream_t stream) : stream_(stream) {
  cublasLtHandle_t made = nullptr;
  check_blas(cublasLtCreate(&made));
  handle_.reset(made, cublasLtDestroy);
}

std::optional<LibraryCall> Blas::prepare(const BlasProblem& p, Precision precision) const {
  const cudaDataType type = blas_type(p.factors);
  const Description description = make_description(p, precision);
  const Layout w = make_layout(type, p.m, p.k, p.w, p.batch);
  const Layout x = make_layout(type, p.k, p.n, p.x, p.batch);
  const Layout y = make_layout(blas_type(p.result), p.m, p.n, {false, p.m, p.m * p.n}, p.batch);
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle_.get(), description.get(), w.get(), x.get(), y.get(),
                                     y.get(), make_preference(p.result).get(), 1, &best, &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE)
    return std::nullopt;
  check_blas(status);
  if (found == 0 || best.state != CUBLAS_STATUS_SUCCESS) return std::nullopt;

  // The scalars are on the host, so a recording keeps their values.
  const auto run = [=, handle = handle_, stream = stream_,
                    alpha = p.alpha](const Operands& operands) {
    if (operands.bias) set(description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias);
    const float beta = operands.residual ? 1 : 0;
    const void* c = operands.residual ? operands.residual : operands.y;
    check_blas(cublasLtMatmul(handle.get(), description.get(), &alpha, operands.w, w.get(),
                              operands.x, x.get(), &beta, c, y.get(), operands.y, y.get(),
                              &best.algo, operands.workspace, best.workspaceSize, stream));
  };
  return LibraryCall{run, best.workspaceSize};
}

}  // namespace opscope::cuda
