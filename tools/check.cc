#include "terminal.h"

namespace opscope::command {

int check(CommandLine& line) {
  Setup setup;
  Output output;
  CheckOptions options;
  line.list("--ignore", "GLOB", "Nodes whose Infs and NaNs are meant; may repeat", options.ignore);
  setup.declare_data(line);
  output.declare(line, {"html", "model-explorer", "netron"});
  setup.declare(line);
  setup.declare_calls(line);
  setup.declare_runtime(line);
  setup.declare_remote(line);
  line.parse();
  setup.give_calls(options);
  options.data = setup.data;
  const CheckReport report = setup.on_executor([&](auto& executor) {
    return with_progress(setup.model, "checking", options.progress,
                         [&] { return executor.check(options); });
  });
  output.write_report(report, setup);
  return report.found() ? kFoundSomething : 0;
}

}  // namespace opscope::command
