// Convolution, through cuDNN's descriptor API.
#include <cudnn.h>

#include <algorithm>
#include <array>

#include "kernels/cuda/nvidia/libraries.h"
#include "runtime/errors.h"

namespace opscope::cuda {
namespace {

constexpr float kOne = 1;  // The scalars are float for every data type used here.
constexpr float kZero = 0;

void check_dnn(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw Error(ErrorCode::kDevice, strf("cuDNN: {}", std::string(cudnnGetErrorString(status))));
}

template <class T>
std::shared_ptr<T> create(cudnnStatus_t (*make)(T**), cudnnStatus_t (*destroy)(T*)) {
  T* made = nullptr;
  check_dnn(make(&made));
  return {made, destroy};
}

using TensorDescription = std::shared_ptr<cudnnTensorStruct>;

TensorDescription nhwc(cudnnDataType_t type, int batch, int channels, const int (&sizes)[3]) {
  TensorDescription tensor = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  check_dnn(cudnnSetTensor4dDescriptor(tensor.get(), CUDNN_TENSOR_NHWC, type, batch, channels,
                                       sizes[1], sizes[2]));
  return tensor;
}

struct Convolution {
  Convolution(std::shared_ptr<cudnnContext> context, const ConvProblem& problem,
              Precision precision)
      : handle(std::move(context)), extras(problem.extras) {
    const cudnnDataType_t type = problem.dtype == DType::kFloat16    ? CUDNN_DATA_HALF
                                 : problem.dtype == DType::kBFloat16 ? CUDNN_DATA_BFLOAT16
                                                                     : CUDNN_DATA_FLOAT;
    const Window3& w = problem.window;
    x = nhwc(type, w.batch, w.channels, w.input);
    y = nhwc(type, w.batch, problem.filters, w.output);
    bias = nhwc(type, 1, problem.filters, {1, 1, 1});
    check_dnn(cudnnSetFilter4dDescriptor(filters.get(), type, CUDNN_TENSOR_NHWC, problem.filters,
                                         w.channels / problem.groups, w.kernel[1], w.kernel[2]));
    check_dnn(cudnnSetConvolution2dDescriptor(
        geometry.get(), w.pads_begin[1], w.pads_begin[2], w.strides[1], w.strides[2],
        w.dilations[1], w.dilations[2], CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    check_dnn(cudnnSetConvolutionGroupCount(geometry.get(), problem.groups));
    // The default math type allows TF32; only CUDNN_FMA_MATH rules it out.
    const bool is_exact = problem.dtype == DType::kFloat32 && precision == Precision::kFp32;
    check_dnn(cudnnSetConvolutionMathType(geometry.get(),
                                          is_exact ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH));
    check_dnn(cudnnSetActivationDescriptor(
        activation.get(),
        extras.activation == Extras::kRelu ? CUDNN_ACTIVATION_RELU : CUDNN_ACTIVATION_IDENTITY,
        CUDNN_PROPAGATE_NAN, 0));
  }

  /// Repeatable algorithms, the likely fastest first.
  std::vector<cudnnConvolutionFwdAlgo_t> candidates() const {
    // The fused call takes the identity activation with this algorithm alone.
    if (extras.bias && extras.activation == Extras::kNone)
      return {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM};
    std::array<cudnnConvolutionFwdAlgoPerf_t, 2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> ranked{};
    int count = 0;
    std::vector<cudnnConvolutionFwdAlgo_t> list;
    if (cudnnGetConvolutionForwardAlgorithm_v7(handle.get(), x.get(), filters.get(), geometry.get(),
                                               y.get(), static_cast<int>(ranked.size()), &count,
                                               ranked.data()) != CUDNN_STATUS_SUCCESS) {
      return list;
    }
    for (int i = 0; i < count; ++i) {
      if (ranked[i].status == CUDNN_STATUS_SUCCESS && ranked[i].determinism == CUDNN_DETERMINISTIC)
        list.push_back(ranked[i].algo);
    }
    return list;
  }

  bool choose(cudnnConvolutionFwdAlgo_t candidate) {
    algorithm = candidate;
    return cudnnGetConvolutionForwardWorkspaceSize(handle.get(), x.get(), filters.get(),
                                                   geometry.get(), y.get(), algorithm,
                                                   &workspace_bytes) == CUDNN_STATUS_SUCCESS &&
           workspace_bytes <= 8 * kWorkspaceLimit;
  }

  cudnnStatus_t run(const Operands& o) const {
    if (!extras.bias) {
      return cudnnConvolutionForward(handle.get(), &kOne, x.get(), o.x, filters.get(), o.w,
                                     geometry.get(), algorithm, o.workspace, workspace_bytes,
                                     &kZero, y.get(), o.y);
    }
    // z must be a tensor even where its weight is zero; it may be y itself.
    return cudnnConvolutionBiasActivationForward(
        handle.get(), &kOne, x.get(), o.x, filters.get(), o.w, geometry.get(), algorithm,
        o.workspace, workspace_bytes, extras.residual ? &kOne : &kZero, y.get(),
        extras.residual ? o.residual : o.y, bias.get(), o.bias, activation.get(), y.get(), o.y);
  }

  std::shared_ptr<cudnnContext> handle;
  Extras extras;
  TensorDescription x;
  TensorDescription y;
  TensorDescription bias;
  std::shared_ptr<cudnnFilterStruct> filters =
      create(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  std::shared_ptr<cudnnConvolutionStruct> geometry =
      create(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  std::shared_ptr<cudnnActivationStruct> activation =
      create(cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor);
  cudnnConvolutionFwdAlgo_t algorithm{};
  std::size_t workspace_bytes = 0;
};

/// Bytes that hold any one operand of a window with this many filters.
std::size_t largest_operand(const Window3& w, int filters) {
  return sizeof(float) * std::max({element_count({w.batch, w.channels, w.input[1], w.input[2]}),
                                   element_count({w.batch, filters, w.output[1], w.output[2]}),
                                   element_count({filters, w.channels, w.kernel[1], w.kernel[2]})});
}

/// cuDNN tells whether it supports a call only when it is made, so it is made once on stand-ins.
/// Their bytes are all ones, which is NaN: an output that stays so means that a weight of zero did
/// not keep cuDNN from reading it.
template <class Run>
bool works(Gpu& gpu, cudaStream_t stream, std::size_t bytes, std::size_t workspace_bytes,
           const Run& run) {
  const Memory zeros = gpu.allocate(bytes);
  const Memory output = gpu.allocate(bytes);
  const Memory workspace = gpu.allocate(workspace_bytes);
  check(cudaMemsetAsync(zeros.get(), 0, bytes, stream), "clear memory");
  check(cudaMemsetAsync(output.get(), 0xFF, bytes, stream), "fill memory");
  const auto* input = reinterpret_cast<const float*>(zeros.get());
  const cudnnStatus_t status =
      run(Operands{input, input, input, input, output.get(), workspace.get()});
  std::uint16_t first = 0;
  gpu.download(&first, output.get(), sizeof(first));
  gpu.synchronize();
  return status == CUDNN_STATUS_SUCCESS && first == 0;
}

}  // namespace

std::string dnn_version() {
  int major = 0;
  int minor = 0;
  check_dnn(cudnnGetProperty(MAJOR_VERSION, &major));
  check_dnn(cudnnGetProperty(MINOR_VERSION, &minor));
  return strf("{}.{}", major, minor);
}

Dnn::Dnn(Gpu& gpu, cudaStream_t stream)
    : gpu_(gpu), stream_(stream), handle_(create(cudnnCreate, cudnnDestroy)) {
  check_dnn(cudnnSetStream(handle_.get(), stream));
}

std::optional<LibraryCall> Dnn::prepare(const ConvProblem& problem) const {
  const Extras& extras = problem.extras;
  const bool asks_more = extras.residual || extras.activation != Extras::kNone;
  if (extras.activation == Extras::kGeluTanh || (asks_more && !extras.bias)) return std::nullopt;
  Convolution conv(handle_, problem, gpu_.precision());
  for (const cudnnConvolutionFwdAlgo_t candidate : conv.candidates()) {
    if (conv.choose(candidate) &&
        works(gpu_, stream_, largest_operand(problem.window, problem.filters), conv.workspace_bytes,
              [&](const Operands& operands) { return conv.run(operands); })) {
      return LibraryCall{[conv](const Operands& operands) { check_dnn(conv.run(operands)); },
                         conv.workspace_bytes};
    }
  }
  return std::nullopt;
}

}  // namespace opscope::cuda
