#pragma once

#include "runtime/memory.h"

namespace opscope {

/// Pushes everything out of the CPU's caches, on every thread of the team, by reading a buffer
/// twice their size.
class CacheEvictor {
 public:
  void evict();

 private:
  Memory buffer_;
  std::size_t bytes_ = 0;
};

}  // namespace opscope
