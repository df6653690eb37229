#include "runtime/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <utility>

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

Memory allocate_weights(std::size_t bytes) {
  constexpr std::size_t kLeast = std::size_t{64} << 10;
  constexpr std::size_t kSlab = std::size_t{64} << 20;  // Only the pages that are used count.
  if (bytes < kLeast || bytes > kSlab / 4) return allocate(bytes);
  static std::mutex mutex;
  static std::weak_ptr<std::byte> latest;
  static std::size_t used = 0;
  const std::size_t size = round_up(static_cast<int64_t>(bytes), getpagesize());
  const std::lock_guard lock(mutex);
  Memory slab = latest.lock();
  if (!slab || used + size > kSlab) {
    latest = slab = allocate(kSlab);
    used = 0;
  }
  // Its pages go back to the system at once, though others keep the slab.
  return {slab.get() + std::exchange(used, used + size),
          [slab, size](std::byte* data) { madvise(data, size, MADV_DONTNEED); }};
}

Tensor uninitialized(TensorType type) {
  const Memory memory = allocate(byte_count(type));
  return Tensor::borrow(type.dtype, std::move(type.shape), memory.get(), memory);
}

}  // namespace opscope
