#include "terminal.h"

namespace opscope::command {

int check(CommandLine& line) {
  Setup setup;
  Output output;
  CheckOptions options;
  output.declare(line, {"html"});
  setup.declare(line);
  line.parse();
  output.format();
  DebugExecutor executor = setup.prepare();
  const CheckReport report = with_progress(setup.model, "checking", options.progress,
                                           [&] { return executor.check(options); });
  output.write_report(report);
  return report.first_nonfinite ? kFoundSomething : 0;
}

}  // namespace opscope::command
