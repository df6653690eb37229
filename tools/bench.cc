#include <algorithm>
#include <nlohmann/json.hpp>

#include "debug/reports/table.h"
#include "debug/statistics.h"
#include "executor/session.h"
#include "formats/json_text.h"
#include "runtime/clock.h"
#include "terminal.h"

namespace opscope::command {
namespace {

struct Latency {
  ExecutorOptions options;
  double first_us = 0;
  std::vector<double> samples_us;

  std::string to_table(const TableOptions& /*table*/) const {
    const auto [low, high] = median_interval(samples_us);
    const auto [least, most] = std::minmax_element(samples_us.begin(), samples_us.end());
    return strf(
        "{} on {}, {}\n\nMedian     {} (95%: {} to {})\nFastest    {}\nSlowest    {}\n"
        "First run  {}, with planning and packing\n",
        count_of(samples_us.size(), "run"), options.device, count_of(options.threads, "thread"),
        format_time(median(samples_us)), format_time(low), format_time(high), format_time(*least),
        format_time(*most), format_time(first_us));
  }

  std::string to_json() const {
    return format_json({{"device", options.device},
                        {"threads", options.threads},
                        {"median_us", median(samples_us)},
                        {"ci95_us", median_interval(samples_us)},
                        {"first_us", first_us},
                        {"samples_us", samples_us}});
  }

  std::string to_csv() const {
    Table table({{"run", true}, {"time_us", true}});
    for (std::size_t i = 0; i < samples_us.size(); ++i)
      table.add_row({std::to_string(i), strf("{}", samples_us[i])});
    return table.to_csv();
  }
};

Latency measure(GraphExecutor& executor, int runs, int warmup) {
  const auto timed_run = [&] {
    const std::int64_t start = Clock::current().now_ns();
    executor.impl().call([&] { executor.impl().run({.replay = true}); });  // So it writes nothing.
    return static_cast<double>(Clock::current().now_ns() - start) / 1000;
  };
  Latency latency{executor.options(), timed_run(), {}};
  double warm_us = latency.first_us;
  for (int i = 0; i < warmup; ++i) warm_us = timed_run();
  if (runs == 0) runs = static_cast<int>(std::clamp(1e6 / std::max(warm_us, 1.0), 10.0, 1000.0));
  ProgressLine progress("running");
  for (int i = 0; i < runs; ++i) {
    latency.samples_us.push_back(timed_run());
    progress.update(i + 1, runs);
  }
  return latency;
}

}  // namespace

int bench(CommandLine& line) {
  Setup setup;
  Output output;
  int runs = 0;
  int warmup = 3;
  line.number("--runs", "Timed runs; by default, about a second's worth", runs, 1);
  line.number("--warmup", "Untimed runs after the first (3)", warmup, 0);
  output.declare(line);
  setup.declare(line);
  line.parse();
  DebugExecutor executor = setup.prepare();
  output.write_report(within(setup.model, [&] { return measure(executor, runs, warmup); }));
  return 0;
}

}  // namespace opscope::command
