// The built-in collector.
#include "debug/profiling/metrics.h"

#include <linux/perf_event.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <set>

#include "opscope/statistics.h"
#include "runtime/errors.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

constexpr std::array<const char*, 3> kUsageNames{"cpu_time_us", "page_faults", "context_switches"};

const std::map<std::string, std::uint64_t>& hardware_events() {
  static const std::map<std::string, std::uint64_t> events{
      {"cycles", PERF_COUNT_HW_CPU_CYCLES},
      {"instructions", PERF_COUNT_HW_INSTRUCTIONS},
      {"cache_references", PERF_COUNT_HW_CACHE_REFERENCES},
      {"cache_misses", PERF_COUNT_HW_CACHE_MISSES},
      {"branch_misses", PERF_COUNT_HW_BRANCH_MISSES}};
  return events;
}

/// One hardware event, in user space, on several threads.
class Counter {
 public:
  Counter(std::uint64_t event, const std::vector<pid_t>& threads) {
    perf_event_attr attributes{};
    attributes.size = sizeof(attributes);
    attributes.type = PERF_TYPE_HARDWARE;
    attributes.config = event;
    attributes.exclude_kernel = attributes.exclude_hv = 1;
    attributes.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    for (const pid_t thread : threads) {
      const auto descriptor =
          syscall(SYS_perf_event_open, &attributes, thread, -1, -1, PERF_FLAG_FD_CLOEXEC);
      if (descriptor < 0) {
        error_ = errno;
        return;
      }
      descriptors_.push_back(static_cast<int>(descriptor));
    }
  }
  Counter(const Counter&) = delete;
  Counter& operator=(const Counter&) = delete;
  ~Counter() {
    for (const int descriptor : descriptors_) close(descriptor);
  }

  /// "" if it works.
  std::string problem() const {
    if (error_ == 0) return "";
    if (error_ == EACCES || error_ == EPERM) return "not permitted; see kernel.perf_event_paranoid";
    return error_ == ENOENT || error_ == EOPNOTSUPP || error_ == ENOSYS
               ? "this machine does not offer the counter"
               : std::strerror(error_);
  }

  void start() { start_ = read_all(); }

  /// Scaled up if the kernel had to share the hardware among events.
  double stop() const {
    const Reading now = read_all();
    const double running = now[2] - start_[2];
    return running > 0 ? (now[0] - start_[0]) * (now[1] - start_[1]) / running : kNotMeasured;
  }

 private:
  using Reading = std::array<double, 3>;  // The count, and the time enabled and running.

  Reading read_all() const {
    Reading sum{};
    for (const int descriptor : descriptors_) {
      std::array<std::uint64_t, 3> one{};
      if (error_ != 0 || read(descriptor, one.data(), sizeof(one)) != sizeof(one)) return {};
      for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += static_cast<double>(one[i]);
    }
    return sum;
  }

  std::vector<int> descriptors_;
  Reading start_{};
  int error_ = 0;
};

class BuiltinMetrics final : public MetricCollector {
 public:
  explicit BuiltinMetrics(std::set<std::string> names) : names_(std::move(names)) {}

  const std::set<std::string>& names() const { return names_; }

  std::vector<std::string> prepare() override {
    std::vector<pid_t> threads(thread_count());
    clocks_.resize(threads.size());
    parallel_parts(thread_count(), [&](int part) {
      threads[part] = thread_id();
      pthread_getcpuclockid(pthread_self(), &clocks_[part]);
    });
    // Inside the host program's own parallel region, one thread has done every part.
    threads.erase(std::unique(threads.begin(), threads.end()), threads.end());
    clocks_.erase(std::unique(clocks_.begin(), clocks_.end()), clocks_.end());

    counters_.clear();
    std::map<std::string, std::vector<std::string>> missing;
    for (const auto& [name, event] : hardware_events()) {
      if (!names_.contains(name)) continue;
      const Counter& counter = counters_.try_emplace(name, event, threads).first->second;
      if (!counter.problem().empty()) missing[counter.problem()].push_back(name);
    }
    std::vector<std::string> warnings;
    warnings.reserve(missing.size());
    for (const auto& [problem, names] : missing)
      warnings.push_back(strf("{} unavailable: {}", join(names, ", "), problem));
    return warnings;
  }

  void start() override {
    start_ = usage();
    for (auto& entry : counters_) entry.second.start();
  }

  Metrics stop() override {
    Metrics amounts;
    for (const auto& [name, counter] : counters_) amounts[name] = counter.stop();
    const Usage now = usage();
    for (std::size_t i = 0; i < now.size(); ++i) {
      if (names_.contains(kUsageNames[i])) amounts[kUsageNames[i]] = now[i] - start_[i];
    }
    return amounts;
  }

 private:
  using Usage = std::array<double, kUsageNames.size()>;

  Usage usage() const {
    double cpu_us = 0;
    for (const clockid_t clock : clocks_) {
      timespec time{};
      if (clock_gettime(clock, &time) != 0) cpu_us = kNotMeasured;
      cpu_us += 1e6 * static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1000;
    }
    rusage process{};
    getrusage(RUSAGE_SELF, &process);
    return {cpu_us, static_cast<double>(process.ru_minflt + process.ru_majflt),
            static_cast<double>(process.ru_nvcsw + process.ru_nivcsw)};
  }

  std::set<std::string> names_;
  std::map<std::string, Counter> counters_;
  std::vector<clockid_t> clocks_;
  Usage start_{};
};

}  // namespace

std::shared_ptr<MetricCollector> builtin_metrics(const std::vector<std::string>& names) {
  std::vector<std::string> known = keys_of(hardware_events());
  known.insert(known.end(), kUsageNames.begin(), kUsageNames.end());
  std::set<std::string> chosen;
  for (std::string name : names) {
    std::replace(name.begin(), name.end(), '-', '_');  // As perf spells them.
    if (name == "all") {
      chosen.insert(known.begin(), known.end());
    } else if (std::count(known.begin(), known.end(), name) > 0) {
      chosen.insert(name);
    } else {
      throw invalid("unknown metric '{}'; expected all, or some of {}", name, join(known, ", "));
    }
  }
  return std::make_shared<BuiltinMetrics>(std::move(chosen));
}

std::vector<std::string> builtin_metric_names(const MetricCollector* collector) {
  const auto* builtin = dynamic_cast<const BuiltinMetrics*>(collector);
  if (!builtin) return {};
  return {builtin->names().begin(), builtin->names().end()};
}

}  // namespace opscope
