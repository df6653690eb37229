#include "terminal.h"

namespace opscope::command {

int check(CommandLine& line) {
  Setup setup;
  Output output;
  CheckOptions options;
  line.list("--ignore", "GLOB", "Nodes whose Infs and NaNs are meant; may repeat", options.ignore);
  output.declare(line, {"html"});
  setup.declare(line);
  line.parse();
  output.format();
  DebugExecutor executor = setup.prepare();
  const CheckReport report = with_progress(setup.model, "checking", options.progress,
                                           [&] { return executor.check(options); });
  output.write_report(report);
  return report.first_nonfinite || report.first_bad_scale ? kFoundSomething : 0;
}

}  // namespace opscope::command
