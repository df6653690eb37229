#include "debug/profiling/cache_evictor.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "runtime/threads.h"

namespace opscope {

void CacheEvictor::evict() {
  constexpr std::int64_t kLine = 64;
  if (!buffer_) {
    const std::int64_t reported = sysconf(_SC_LEVEL3_CACHE_SIZE);
    bytes_ = 2 * std::clamp<std::int64_t>(reported, 16 << 20, 128 << 20);
    buffer_ = allocate(bytes_);
    std::memset(buffer_.get(), 1, bytes_);  // Untouched pages would all be one page of zeros.
  }
  parallel_for(static_cast<std::int64_t>(bytes_) / kLine, 1,
               [&](std::int64_t begin, std::int64_t end) {
                 const volatile std::byte* bytes = buffer_.get();
                 for (std::int64_t line = begin; line < end; ++line) [[maybe_unused]]
                   const std::byte read = bytes[line * kLine];
               });
}

}  // namespace opscope
