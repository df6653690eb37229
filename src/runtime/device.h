#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "opscope/numerics.h"
#include "opscope/profile.h"
#include "runtime/memory.h"

namespace opscope {

/// Queues, in one call, the kernels and marks that were recorded.
using Recording = std::function<void()>;

/// A kernel that another compiler made. Its code must stay where it is for the process's life.
struct ForeignLaunch {
  std::string_view code{};  ///< PTX, a cubin or a fatbin.
  std::string name{};
  std::array<unsigned, 3> grid{1, 1, 1};
  std::array<unsigned, 3> block{1, 1, 1};
  int shared_bytes = 0;
  std::vector<void*> arguments{};  ///< The address of each parameter's value.
};

/// An accelerator as one executor sees it: its own address space, and one queue that runs work in
/// order while the host goes on.
class Device {
 public:
  virtual ~Device() = default;

  /// Such as "cuda:0".
  virtual std::string name() const = 0;

  /// Its number among the cards.
  virtual int index() const = 0;

  /// The card and its libraries' versions.
  virtual std::string description() const = 0;

  /// Measures it, which takes a moment.
  virtual Ceiling ceiling() = 0;

  /// Likewise its FLOP/s in a product of this dtype.
  virtual double peak_in(DType dtype) = 0;

  /// It may outlive this object, because executors share weights.
  virtual Memory allocate(std::size_t bytes) = 0;

  /// Host memory that the device copies to and from at full speed.
  virtual Memory allocate_pinned(std::size_t bytes) = 0;

  // Both are queued, so the host's side must stay as it is until `synchronize`.
  virtual void upload(void* device, const void* host, std::size_t bytes) = 0;
  virtual void download(void* host, const void* device, std::size_t bytes) = 0;

  /// Queued, from one place on the device to another.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;

  /// Has later work wait for all that the host program has queued on a stream of its own.
  virtual void follow(std::uintptr_t stream) = 0;

  /// Queued. Only its first launch loads its code.
  virtual void launch_foreign(const ForeignLaunch& launch) = 0;

  /// `TensorStats::of` for floats of 16 or 32 bits that lie on the device as `stored`. It waits.
  virtual TensorStats statistics(const void* data, DType stored, const TensorType& type) = 0;

  /// Waits for the queue, and throws if any of its work failed.
  virtual void synchronize() = 0;

  /// Waits for all that this process has given the device, on any queue.
  virtual void wait_for_all() = 0;

  /// Keeps what `queue` queues, without running it. It must not allocate, transfer or wait.
  virtual Recording record(const std::function<void()>& queue) = 0;

  /// Makes sure that events 0 to count - 1 exist.
  virtual void reserve_events(int count) = 0;

  /// Queues the taking of the time into an event.
  virtual void mark(int event) = 0;

  /// Between two events, once the queue has passed both.
  virtual double elapsed_us(int from, int to) = 0;

  /// What a mark between two recorded kernels adds to their time. The first call measures it.
  virtual double mark_cost_us() = 0;

  /// Queues work that pushes everything out of the device's cache.
  virtual void evict_cache() = 0;

  /// Names a stretch of the calling thread's work, for the vendor's profiler.
  virtual void push_range(const std::string& label) = 0;
  virtual void pop_range() = 0;

  /// Runs what `queue` queues, and lists the kernels that it came to.
  virtual std::vector<DeviceKernel> trace(const std::function<void()>& queue) = 0;
};

}  // namespace opscope
