// Kernel names and times from CUPTI, which is loaded only when they are asked for.
#include <cublasLt.h>
#include <cupti.h>
#include <cxxabi.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "kernels/cuda/nvidia/libraries.h"
#include "runtime/errors.h"

namespace opscope::cuda {
namespace {

/// Where the loader looks; else beside the cuBLASLt in use, as NVIDIA's wheels and packages have
/// it; else in the `extras` of that one's toolkit, which its installer leaves off the loader's
/// path.
void* open_cupti() {
  const std::string name = strf("libcupti.so.{}", CUDART_VERSION / 1000);
  Dl_info blas{};
  dladdr(reinterpret_cast<void*>(&cublasLtCreate), &blas);
  const std::filesystem::path beside = std::filesystem::canonical(blas.dli_fname).parent_path();
  for (const std::filesystem::path& folder :
       {std::filesystem::path(), beside, beside / "../extras/CUPTI/lib64",
        beside / "../../../extras/CUPTI/lib64",
        std::filesystem::path("/usr/local/cuda/extras/CUPTI/lib64")}) {
    if (void* library = dlopen((folder / name).c_str(), RTLD_NOW)) return library;
  }
  return nullptr;
}

void* symbol(const char* name) {
  static void* const library = open_cupti();
  void* found = library ? dlsym(library, name) : nullptr;
  if (!found) {
    throw Error(
        ErrorCode::kDevice,
        strf("kernel times need libcupti.so.{}, which could not be loaded", CUDART_VERSION / 1000));
  }
  return found;
}

#define OPSCOPE_CUPTI(function) reinterpret_cast<decltype(&function)>(symbol(#function))

void check_cupti(CUptiResult result) {
  if (result == CUPTI_SUCCESS) return;
  const char* text = "an unknown error";
  OPSCOPE_CUPTI(cuptiGetResultString)(result, &text);
  throw Error(ErrorCode::kDevice, strf("CUPTI: {}", std::string(text)));
}

struct Record {
  std::uint32_t stream;
  std::uint64_t start;
  DeviceKernel kernel;
};

/// CUPTI's callbacks are for the whole process, and may come from a thread of its own.
struct Inbox {
  std::mutex mutex;
  std::vector<Record> records;
};

Inbox& inbox() {
  static Inbox instance;
  return instance;
}

std::string demangled(const char* name) {
  const std::unique_ptr<char, decltype(&std::free)> plain(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return plain ? plain.get() : name;
}

void CUPTIAPI provide_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
  *size = std::size_t{1} << 20;
  *buffer =
      static_cast<std::uint8_t*>(std::malloc(*size));  // Aligned to the 8 bytes that records need.
  *most_records = 0;
}

void CUPTIAPI receive_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                             std::size_t /*size*/, std::size_t filled) {
  const std::lock_guard lock(inbox().mutex);
  CUpti_Activity* record = nullptr;
  while (OPSCOPE_CUPTI(cuptiActivityGetNextRecord)(buffer, filled, &record) == CUPTI_SUCCESS) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel10*>(record);
    inbox().records.push_back({kernel.streamId,
                               kernel.start,
                               {demangled(kernel.name ? kernel.name : ""),
                                static_cast<double>(kernel.end - kernel.start) / 1000}});
  }
  std::free(buffer);
}

}  // namespace

std::vector<DeviceKernel> trace_kernels(cudaStream_t stream, const std::function<void()>& work) {
  static std::mutex one_at_a_time;
  const std::lock_guard turn(one_at_a_time);
  check_cupti(OPSCOPE_CUPTI(cuptiActivityRegisterCallbacks)(provide_buffer, receive_buffer));
  check_cupti(OPSCOPE_CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  const auto stop = [] {
    const CUptiResult flushed =
        OPSCOPE_CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    check_cupti(OPSCOPE_CUPTI(cuptiActivityDisable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
    check_cupti(flushed);
    const std::lock_guard lock(inbox().mutex);
    return std::exchange(inbox().records, {});
  };
  std::uint32_t ours = 0;
  try {
    work();
    check_cupti(OPSCOPE_CUPTI(cuptiGetStreamIdEx)(nullptr, stream, 0, &ours));
  } catch (...) {
    stop();
    throw;
  }
  std::vector<Record> records = stop();
  std::sort(records.begin(), records.end(),
            [](const Record& a, const Record& b) { return a.start < b.start; });
  std::vector<DeviceKernel> kernels;
  for (Record& record : records) {
    if (record.stream == ours) kernels.push_back(std::move(record.kernel));
  }
  return kernels;
}

}  // namespace opscope::cuda
