#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "opscope/tensor.h"

namespace opscope {

/// Of every allocation and arena offset: what code from TVM assumes, and what CUDA's libraries
/// prefer.
inline constexpr std::size_t kHostAlignment = 128;
inline constexpr std::size_t kDeviceAlignment = 256;

/// What a device's kernels may count on, unless they say that they need no alignment.
inline constexpr std::size_t kLibraryAlignment = 16;

using Memory = std::shared_ptr<std::byte>;

/// Uninitialised, aligned and never null. Large blocks ask for huge pages.
Memory allocate(std::size_t bytes);

/// The same for packed weights. Middling blocks share huge pages, since a run that reads them all
/// would otherwise spend much of its time finding pages.
Memory allocate_weights(std::size_t bytes);

Tensor uninitialized(TensorType type);

inline bool is_aligned(const void* data, DType dtype) {
  return reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) == 0;
}

}  // namespace opscope
