#include <algorithm>

#include "debug/profiling/statistics.h"
#include "debug/profiling/step_source.h"
#include "runtime/errors.h"

namespace opscope {

BenchReport time_whole_runs(StepSource& source, const BenchOptions& options, int least_runs) {
  check_not_negative("runs", options.runs);
  check_not_negative("warmup", options.warmup);
  ReportHeader header;
  source.describe(header);
  BenchReport report{.model = header.model,
                     .device = header.device,
                     .threads = header.threads,
                     .machine = header.machine,
                     .first_us = source.run_plain(),
                     .options = header.options,
                     .runtime = header.runtime};
  double warm_us = report.first_us;
  for (int i = 0; i < options.warmup; ++i) warm_us = source.run_plain();
  const int runs =
      options.runs > 0
          ? options.runs
          : static_cast<int>(std::clamp<double>(1e6 / std::max(warm_us, 1.0), least_runs, 1000));
  for (int i = 0; i < runs; ++i) {
    report.samples_us.push_back(source.run_plain());
    if (options.progress) options.progress(i + 1, runs);
  }
  report.median_us = median(report.samples_us);
  report.ci95_us = median_interval(report.samples_us);
  return report;
}

}  // namespace opscope
