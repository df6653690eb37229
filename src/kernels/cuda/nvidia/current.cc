#include "kernels/cuda/nvidia/current.h"

#include "kernels/cuda/nvidia/libraries.h"

namespace opscope::cuda {
namespace {

/// A module that is linked to the driver would not load without one.
template <class Function>
Function* driver_function(const char* name) {
  void* found = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &found, CUDART_VERSION, cudaEnableDefault),
        "reach the driver");
  return reinterpret_cast<Function*>(found);
}

struct Driver {
  decltype(cuCtxGetCurrent)* get = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(cuCtxSetCurrent)* set = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

}  // namespace

Current::Current(int device) {
  driver().get(&outer_);
  cudaSetDevice(device);
}

Current::~Current() { driver().set(outer_); }

}  // namespace opscope::cuda
