#include "runtime/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/errors.h"
#include "runtime/layout.h"

namespace opscope {

Memory allocate(std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  const bool huge = bytes >= kHugePage;
  void* data = nullptr;
  if (posix_memalign(&data, huge ? kHugePage : kHostAlignment, std::max<std::size_t>(bytes, 1))) {
    throw Error(ErrorCode::kSystem, strf("out of memory: cannot allocate {} bytes", bytes));
  }
  // Whole huge pages only, so that none is resident for the sake of a few bytes.
  if (huge) madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(data), std::free};
}

Tensor uninitialized(TensorType type) {
  const Memory memory = allocate(byte_count(type));
  return Tensor::borrow(type.dtype, std::move(type.shape), memory.get(), memory);
}

}  // namespace opscope
