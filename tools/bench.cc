#include "terminal.h"

namespace opscope::command {

int bench(CommandLine& line) {
  Setup setup;
  Output output;
  BenchOptions options;
  line.number("--runs", "Timed runs; by default, about a second's worth", options.runs, 1);
  line.number("--warmup", "Untimed runs after the first (3)", options.warmup, 0);
  output.declare(line);
  setup.declare(line);
  setup.declare_calls(line);
  setup.declare_runtime(line);
  setup.declare_remote(line);
  line.parse();
  setup.give_calls(options);
  BenchReport report = setup.on_executor([&](auto& executor) {
    return with_progress(setup.model, "running", options.progress,
                         [&] { return executor.bench(options); });
  });
  report.seed = setup.seed_used;
  output.write_report(report);
  return 0;
}

}  // namespace opscope::command
