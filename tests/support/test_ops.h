#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <string>

#include "runtime/clock.h"

namespace opscope::testing {

/// While it lives, it is this thread's clock, and time passes only as the test says.
///
/// It also serves two ops that copy their input. Spend takes "ns" nanoseconds, and "first_ns" more
/// on a node's first call. Effect is the same, but has side effects. Both fail on a negative first
/// element if "positive" is set.
class SimulatedTime : public Clock {
 public:
  SimulatedTime();
  SimulatedTime(const SimulatedTime&) = delete;
  SimulatedTime& operator=(const SimulatedTime&) = delete;
  ~SimulatedTime() override { Clock::use(nullptr); }

  std::int64_t now_ns() override { return ns += read_cost_ns; }
  void sleep_ns(std::int64_t duration) override { ns += duration; }
  std::int64_t waited_ns() override { return std::llround(static_cast<double>(ns) * busy); }

  std::int64_t ns = 0;
  double busy = 0;  ///< The share of the time that is spent waiting for a CPU.
  std::int64_t read_cost_ns = 0;
  std::function<double(const std::string& node, std::int64_t call)> slowdown;  ///< Of "ns".
  std::map<std::string, std::int64_t> calls;                                   ///< By node.
  std::map<std::string, std::int64_t> real_calls;  ///< Those that were not replays.
};

}  // namespace opscope::testing
