#pragma once

#include <cstdint>

namespace opscope {

/// Monotonic time. Tests put a simulated clock in the real one's place.
class Clock {
 public:
  virtual ~Clock() = default;

  virtual std::int64_t now_ns();
  virtual void sleep_ns(std::int64_t duration);

  /// The calling thread's clock.
  static Clock& current();

  /// Makes `clock` the calling thread's; null brings back the real one.
  static void use(Clock* clock);
};

}  // namespace opscope
