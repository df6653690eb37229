// An NVIDIA GPU through the CUDA runtime, and the module's entry point.
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <mutex>
#include <shared_mutex>

#include "kernels/cuda/nvidia/current.h"
#include "kernels/cuda/nvidia/launch.h"
#include "kernels/cuda/nvidia/libraries.h"
#include "runtime/errors.h"

namespace opscope::cuda {

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears an error that is not sticky, so that the executor stays usable.
  throw Error(ErrorCode::kDevice,
              strf("CUDA could not {}: {}", action, std::string(cudaGetErrorString(status))));
}

namespace {

/// Waiting for a whole device while any of its streams is being captured is an error, and spoils
/// that capture. So captures share this, and such a wait has it alone.
std::shared_mutex& captures() {
  static std::shared_mutex mutex;
  return mutex;
}

std::shared_ptr<CUstream_st> make_stream(int index) {
  const Current current(index);
  cudaStream_t stream = nullptr;
  // Non-blocking, so that the host program's work on the default stream cannot break a capture.
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return owned(index, stream, cudaStreamDestroy);
}

class NvidiaGpu final : public Gpu {
 public:
  NvidiaGpu(int index, Precision precision)
      : Gpu(precision), index_(index), stream_(make_stream(index)) {}

  ~NvidiaGpu() override {
    const Current current(index_);
    foreign_.clear();
    dnn_.reset();
    blas_.reset();
  }

  std::string name() const override { return strf("cuda:{}", index_); }
  int index() const override { return index_; }

  std::string description() const override {
    cudaDeviceProp card{};
    check(cudaGetDeviceProperties(&card, index_), "ask about the device");
    return strf("{}, CUDA {}.{}, cuDNN {}", std::string(card.name), CUDART_VERSION / 1000,
                CUDART_VERSION % 1000 / 10, dnn_version());
  }

  double peak_in(DType dtype) override {
    const Current current(index_);
    const Memory memory = allocate(4 * kMatrixBytes);
    check(cudaMemsetAsync(memory.get(), 0, 4 * kMatrixBytes, stream()), "clear memory");
    const BlasProblem::Matrix square{false, kSide};
    const auto call = prepare(BlasProblem{kSide, kSide, kSide, 1, square, square, 1, dtype, dtype});
    if (!call) return kNotMeasured;
    const Operands operands{.x = memory.get(),
                            .w = memory.get() + kMatrixBytes,
                            .y = memory.get() + 2 * kMatrixBytes,
                            .workspace = memory.get() + 3 * kMatrixBytes};
    call->run(operands);
    return 2e6 * kSide * kSide * kSide / fastest_us([&] { call->run(operands); });
  }

  // With copies that fit the cache and that do not.
  Ceiling ceiling() override {
    Ceiling result{name(), peak_in(DType::kFloat32)};
    const Current current(index_);
    const Memory memory = allocate(4 * kMatrixBytes);
    check(cudaMemsetAsync(memory.get(), 0, 4 * kMatrixBytes, stream()), "clear memory");
    for (const int64_t bytes : {kMatrixBytes / 4, 4 * kMatrixBytes}) {
      constexpr int kCopies = 8;
      const double us = fastest_us([&] {
        for (int i = 0; i < kCopies; ++i) {
          check(cudaMemcpyAsync(memory.get(), memory.get() + bytes / 2, bytes / 2,
                                cudaMemcpyDeviceToDevice, stream()),
                "copy memory");
        }
      });
      result.bandwidths.push_back({bytes, 1e6 * kCopies * static_cast<double>(bytes) / us});
    }
    return result;
  }

  void wait_for_all() override {
    const Current current(index_);
    const std::lock_guard alone(captures());
    check(cudaDeviceSynchronize(), "finish its work");
  }

  Memory allocate(std::size_t bytes) override {
    const Current current(index_);
    void* data = nullptr;
    check(cudaMalloc(&data, std::max<std::size_t>(bytes, 1)), strf("allocate {} bytes", bytes));
    return owned(index_, static_cast<std::byte*>(data), cudaFree);
  }

  // With unified addressing, which every 64-bit platform has, kernels reach it by the same pointer.
  Memory allocate_pinned(std::size_t bytes) override {
    const Current current(index_);
    void* data = nullptr;
    check(cudaHostAlloc(&data, std::max<std::size_t>(bytes, 1), cudaHostAllocMapped),
          strf("pin {} bytes", bytes));
    return owned(index_, static_cast<std::byte*>(data), cudaFreeHost);
  }

  void upload(void* device, const void* host, std::size_t bytes) override {
    const Current current(index_);
    check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream()),
          "copy to the device");
  }

  void download(void* host, const void* device, std::size_t bytes) override {
    const Current current(index_);
    check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream()),
          "copy from the device");
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    const Current current(index_);
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream()), "copy memory");
  }

  void follow(std::uintptr_t other) override {
    const Current current(index_);
    if (!followed_) followed_ = make_event(cudaEventDisableTiming);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give a stream as a number.
    check(cudaEventRecord(followed_.get(), reinterpret_cast<cudaStream_t>(other)),
          "use the caller's stream");
    check(cudaStreamWaitEvent(stream(), followed_.get()), "wait for the caller's stream");
  }

  void launch(const Body& body) override {
    const Current current(index_);
    check(launch_body(body, stream()), "launch a kernel");
  }

  void launch_foreign(const ForeignLaunch& launch) override {
    constexpr int kPlainSharedBytes = 48 << 10;
    const Current current(index_);
    Foreign& module = foreign_[launch.code.data()];
    if (!module.library) {
      module.code = launch.code;  // With the zero that must end PTX.
      cudaLibrary_t loaded = nullptr;
      check(cudaLibraryLoadData(&loaded, module.code.c_str(), nullptr, nullptr, 0, nullptr, nullptr,
                                0),
            "load a compiled module");
      module.library.reset(loaded, cudaLibraryUnload);
    }
    cudaKernel_t& kernel = module.kernels[launch.name];
    if (!kernel)
      check(cudaLibraryGetKernel(&kernel, module.library.get(), launch.name.c_str()),
            "find the kernel");
    if (launch.shared_bytes >= kPlainSharedBytes) {
      check(cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                            launch.shared_bytes, index_),
            "give it shared memory");
    }
    const auto extent = [](const std::array<unsigned, 3>& sizes) {
      return dim3(sizes[0], sizes[1], sizes[2]);
    };
    check(cudaLaunchKernel(kernel, extent(launch.grid), extent(launch.block),
                           const_cast<void**>(launch.arguments.data()), launch.shared_bytes,
                           stream()),
          "launch it");
  }

  std::optional<LibraryCall> prepare(const BlasProblem& problem) override {
    const Current current(index_);
    if (!blas_) blas_ = std::make_unique<Blas>(stream());
    return on_this_device(blas_->prepare(problem, precision()));
  }
  std::optional<LibraryCall> prepare(const ConvProblem& problem) override {
    return from_dnn(problem);
  }
  std::optional<LibraryCall> prepare(const AttentionProblem& problem) override {
    return from_dnn(problem);
  }

  Recording record(const std::function<void()>& queue) override {
    const Current current(index_);
    const std::shared_lock among_others(captures());
    // Thread-local, so that other executors may allocate and wait in the meantime.
    check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal), "begin a capture");
    capturing_ = true;
    std::exception_ptr failure;
    try {
      queue();
    } catch (...) {
      failure = std::current_exception();
    }
    capturing_ = false;
    cudaGraph_t captured = nullptr;
    const cudaError_t ended = cudaStreamEndCapture(stream(), &captured);
    const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> graph(captured,
                                                                         cudaGraphDestroy);
    if (failure) std::rethrow_exception(failure);
    check(ended, "end a capture");

    cudaGraphExec_t made = nullptr;
    check(cudaGraphInstantiate(&made, graph.get(), 0), "instantiate a graph");
    const std::shared_ptr<CUgraphExec_st> executable = owned(index_, made, cudaGraphExecDestroy);
    check(cudaGraphUpload(made, stream()), "upload a graph");
    return [this, executable] {
      const Current replaying(index_);
      check(cudaGraphLaunch(executable.get(), stream()), "launch a graph");
    };
  }

  void reserve_events(int count) override {
    const Current current(index_);
    while (std::ssize(events_) < count) events_.push_back(make_event(cudaEventDefault));
  }

  // In a capture, only an external event becomes a node that takes the time.
  void mark(int event) override {
    const Current current(index_);
    check(cudaEventRecordWithFlags(events_[event].get(), stream(),
                                   capturing_ ? cudaEventRecordExternal : cudaEventRecordDefault),
          "record an event");
  }

  double elapsed_us(int from, int to) override {
    const Current current(index_);
    float ms = 0;
    check(cudaEventElapsedTime(&ms, events_[from].get(), events_[to].get()), "read an event");
    return 1000.0 * ms;
  }

  void evict_cache() override {
    const Current current(index_);
    int bytes = 0;
    check(cudaDeviceGetAttribute(&bytes, cudaDevAttrL2CacheSize, index_),
          "ask for the cache's size");
    if (!sweep_) sweep_ = allocate(std::size_t{2} * bytes);
    check(cudaMemsetAsync(sweep_.get(), 0, std::size_t{2} * bytes, stream()), "evict the cache");
  }

  void push_range(const std::string& label) override { nvtxRangePushA(label.c_str()); }
  void pop_range() override { nvtxRangePop(); }

  std::vector<DeviceKernel> trace(const std::function<void()>& queue) override {
    const Current current(index_);
    return trace_kernels(stream(), [&] {
      queue();
      wait();
    });
  }

 private:
  // Of the matrices that ceilings are measured on.
  static constexpr int64_t kSide = 4096;
  static constexpr int64_t kMatrixBytes = kSide * kSide * sizeof(float);

  struct Foreign {
    std::string code;
    std::shared_ptr<CUlib_st> library;
    std::map<std::string, cudaKernel_t> kernels;
  };

  cudaStream_t stream() const { return stream_.get(); }

  void wait() override {
    const Current current(index_);
    check(cudaStreamSynchronize(stream()), "finish its work");
  }

  std::shared_ptr<CUevent_st> make_event(unsigned flags) const {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, flags), "create an event");
    return owned(index_, event, cudaEventDestroy);
  }

  template <class Problem>
  std::optional<LibraryCall> from_dnn(const Problem& problem) {
    const Current current(index_);
    if (!dnn_) dnn_ = std::make_unique<Dnn>(*this, stream());
    return on_this_device(dnn_->prepare(problem));
  }

  std::optional<LibraryCall> on_this_device(std::optional<LibraryCall> call) const {
    if (!call) return call;
    call->run = [index = index_, run = call->run](const Operands& operands) {
      const Current current(index);
      run(operands);
    };
    return call;
  }

  int index_;
  std::shared_ptr<CUstream_st> stream_;
  std::unique_ptr<Blas> blas_;
  std::unique_ptr<Dnn> dnn_;
  std::vector<std::shared_ptr<CUevent_st>> events_;
  std::shared_ptr<CUevent_st> followed_;
  std::map<const char*, Foreign> foreign_;
  Memory sweep_;
  bool capturing_ = false;
};

void check_device(int index) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw Error(ErrorCode::kDevice,
                strf("no NVIDIA driver for CUDA {} was found; it is missing or too old",
                     CUDART_VERSION / 1000));
  }
  if (status != cudaErrorNoDevice) check(status, "start");
  if (count == 0)
    throw Error(ErrorCode::kDevice, "the NVIDIA driver is present, but there is no CUDA device");
  if (index >= count) {
    throw Error(ErrorCode::kDevice,
                strf("there is no device cuda:{}; expected cuda:0 to cuda:{}", index, count - 1));
  }
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index),
        "ask about the device");
  if (major < 8)
    throw Error(ErrorCode::kDevice,
                strf("cuda:{} has compute capability {}; expected 8 or newer", index, major));
}

}  // namespace
}  // namespace opscope::cuda

extern "C" void opscope_open_cuda(int index, const opscope::ExecutorOptions& options,
                                  opscope::Backend& backend) {
  opscope::cuda::check_device(index);
  backend = opscope::cuda::make_backend(
      std::make_shared<opscope::cuda::NvidiaGpu>(index, options.precision));
}
