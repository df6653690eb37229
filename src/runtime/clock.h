#pragma once

#include <algorithm>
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

/// The calling thread's clock, and what it costs to read.
class Stopwatch {
 public:
  Stopwatch();

  std::int64_t now() const { return clock_.now_ns(); }
  double cost_ns() const { return cost_ns_; }

  /// Microseconds from `start`, without the cost of reading the clock.
  double since_us(std::int64_t start) const {
    return std::max(static_cast<double>(now() - start) - cost_ns_, 0.0) / 1000;
  }

 private:
  Clock& clock_ = Clock::current();
  double cost_ns_ = 0;
};

}  // namespace opscope
