#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace opscope {

/// By name. One that is unavailable is NaN, never 0.
using Metrics = std::map<std::string, double>;

/// Counts something for each step of a profile, in runs of its own that are not timed. It is called
/// on the executor's thread, with any device idle, and its stretches never nest.
class MetricCollector {
 public:
  virtual ~MetricCollector() = default;

  /// Once for each profile, before any `start`. Returns warnings, such as why a metric is missing.
  virtual std::vector<std::string> prepare() { return {}; }

  virtual void start() = 0;

  /// The amounts since `start`.
  virtual Metrics stop() = 0;
};

/// A collector for "all" or some of these: "cycles", "instructions", "cache_references",
/// "cache_misses", "branch_misses" (from perf_event) and "cpu_time_us", which are summed over the
/// executor's threads; and "page_faults" and "context_switches", which are the whole process's.
std::shared_ptr<MetricCollector> builtin_metrics(const std::vector<std::string>& names = {"all"});

}  // namespace opscope
