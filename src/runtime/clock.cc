#include "runtime/clock.h"

#include <chrono>
#include <thread>

namespace opscope {
namespace {

thread_local Clock* substitute = nullptr;

}  // namespace

std::int64_t Clock::now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Clock::sleep_ns(std::int64_t duration) {
  std::this_thread::sleep_for(std::chrono::nanoseconds(duration));
}

Clock& Clock::current() {
  static Clock real;
  return substitute ? *substitute : real;
}

void Clock::use(Clock* clock) { substitute = clock; }

}  // namespace opscope
