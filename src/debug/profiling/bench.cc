#include "debug/profiling/bench.h"

#include <algorithm>

#include "debug/profiling/machine.h"
#include "debug/profiling/statistics.h"
#include "runtime/clock.h"

namespace opscope {

BenchReport time_whole_runs(GraphExecutor::Impl& session, const BenchOptions& options) {
  check_not_negative("runs", options.runs);
  check_not_negative("warmup", options.warmup);
  const auto timed_run = [&] {
    const std::int64_t start = Clock::current().now_ns();
    session.run({.replay = true});  // So that it writes nothing.
    return static_cast<double>(Clock::current().now_ns() - start) / 1000;
  };
  BenchReport report{.model = session.model().impl().source,
                     .device = session.target().options().device,
                     .threads = session.target().options().threads,
                     .machine = describe_machine(session.target().device()),
                     .first_us = timed_run(),
                     .options = describe_options(session.target().options())};
  double warm_us = report.first_us;
  for (int i = 0; i < options.warmup; ++i) warm_us = timed_run();
  const int runs = options.runs > 0
                       ? options.runs
                       : static_cast<int>(std::clamp(1e6 / std::max(warm_us, 1.0), 10.0, 1000.0));
  for (int i = 0; i < runs; ++i) {
    report.samples_us.push_back(timed_run());
    if (options.progress) options.progress(i + 1, runs);
  }
  report.median_us = median(report.samples_us);
  report.ci95_us = median_interval(report.samples_us);
  return report;
}

}  // namespace opscope
