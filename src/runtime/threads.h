// One pool of threads, OpenMP's, shared with oneDNN.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/isa.h"

namespace opscope {

/// The physical cores that this process may use, within its container's CPU quota.
int default_thread_count();

/// The kernel's number for the calling thread. `gettid` needs glibc 2.30.
int thread_id();

/// Undoes OMP_PROC_BIND for the calling thread, whose child processes would inherit its one CPU.
void unbind_thread();

/// Sets the calling thread's team size and instruction sets, and restores the host program's when
/// it ends.
class ThreadScope {
 public:
  explicit ThreadScope(int threads, IsaSet cap = isa::kAll);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

 private:
  int outer_;
  IsaSet outer_cap_;
};

/// The team size in force.
int thread_count();

void run_on_threads(int parts, void (*work)(const void* context, int part), const void* context);

/// Calls `work(part)` for each part in [0, parts), at the same time if threads are to be had.
/// `work` must not throw.
template <class Work>
void parallel_parts(int parts, const Work& work) {
  if (parts == 1) {
    work(0);
  } else if (parts > 1) {
    run_on_threads(
        parts, [](const void* context, int part) { (*static_cast<const Work*>(context))(part); },
        &work);
  }
}

/// Splits [0, count) evenly and calls `work(begin, end)` for each piece. No piece is smaller than
/// `grain`, so that small work stays on the calling thread.
template <class Work>
void parallel_for(std::int64_t count, std::int64_t grain, const Work& work) {
  if (count < 2 * grain || count < 2) {
    work(std::int64_t{0}, count);
    return;
  }
  const auto parts = std::min<std::int64_t>(thread_count(), count / std::max<int64_t>(grain, 1));
  parallel_parts(static_cast<int>(parts),
                 [&](int part) { work(count * part / parts, count * (part + 1) / parts); });
}

}  // namespace opscope
