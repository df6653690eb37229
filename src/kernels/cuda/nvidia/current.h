#pragma once

#include <cuda.h>

#include <memory>

namespace opscope::cuda {

/// Makes a device the calling thread's, and gives the host program its own context back. That may
/// be none: going back to "device 0" instead would make a context on that card.
class Current {
 public:
  explicit Current(int device) noexcept;
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current();

 private:
  CUcontext outer_ = nullptr;
};

/// Owns something of a device's, which is current again when that is destroyed.
template <class T, class Destroy>
std::shared_ptr<T> owned(int device, T* object, Destroy destroy) {
  return {object, [device, destroy](T* done) {
            const Current current(device);
            destroy(done);
          }};
}

}  // namespace opscope::cuda
