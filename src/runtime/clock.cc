#include "runtime/clock.h"

#include <unistd.h>

#include <array>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <thread>

#include "runtime/threads.h"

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

std::int64_t Clock::waited_ns() {
  std::int64_t total = 0;
  std::error_code absent;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", absent)) {
    std::int64_t running = 0;
    std::int64_t waiting = 0;
    std::ifstream(task.path() / "schedstat") >> running >> waiting;
    total += waiting;
  }
  // The eighth figure is what a virtual machine's host has taken from all its CPUs, in ticks.
  std::ifstream stat("/proc/stat");
  std::string label;
  std::array<std::int64_t, 8> ticks{};
  stat >> label;
  for (std::int64_t& figure : ticks) stat >> figure;
  return total + ticks[7] * (1'000'000'000 / sysconf(_SC_CLK_TCK)) / sysconf(_SC_NPROCESSORS_ONLN);
}

Clock& Clock::current() {
  static Clock real;
  return substitute ? *substitute : real;
}

void Clock::use(Clock* clock) { substitute = clock; }

std::string thread_track() {
  return thread_id() == getpid() ? "main thread" : "thread " + std::to_string(thread_id());
}

Stopwatch::Stopwatch() : cost_ns_(INFINITY) {
  constexpr int kReads = 64;
  for (int attempt = 0; attempt < 8; ++attempt) {
    const int64_t start = now();
    int64_t end = start;
    for (int i = 0; i < kReads; ++i) end = now();
    cost_ns_ = std::min(cost_ns_, static_cast<double>(end - start) / kReads);
  }
}

}  // namespace opscope
