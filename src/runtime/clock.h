#pragma once

#include <cstdint>
#include <string>

namespace opscope {

/// Monotonic time. Tests put a simulated clock in the real one's place.
class Clock {
 public:
  virtual ~Clock() = default;

  virtual std::int64_t now_ns();
  virtual void sleep_ns(std::int64_t duration);

  /// How long this process's threads have waited for a CPU that something else had, so far.
  virtual std::int64_t waited_ns();

  /// The calling thread's clock.
  static Clock& current();

  /// Makes `clock` the calling thread's; null brings back the real one.
  static void use(Clock* clock);
};

/// The calling thread's name as a track of a timeline.
std::string thread_track();

}  // namespace opscope
