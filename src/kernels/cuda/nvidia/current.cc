#include "kernels/cuda/nvidia/current.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

namespace opscope::cuda {
namespace {

// Found by name, since a module that is linked to the driver would not load without one.
template <class Function>
Function* driver_function(const char* name) noexcept {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);  // The library has loaded it.
  return reinterpret_cast<Function*>(dlsym(driver, name));
}

}  // namespace

Current::Current(int device) noexcept {
  static auto* const get = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  get(&outer_);
  cudaSetDevice(device);
}

Current::~Current() {
  static auto* const set = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  set(outer_);
}

}  // namespace opscope::cuda
