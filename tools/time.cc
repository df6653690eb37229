#include "runtime/errors.h"
#include "terminal.h"

namespace opscope::command {

void time(const Arguments& arguments) {
  DebugExecutor executor = prepare_executor(arguments);
  write_report(arguments, within(arguments.model, [&] {
                 ProgressLine progress("timing");
                 TimingOptions options = arguments.timing;
                 options.progress = progress.callback();
                 return executor.run_individual(options);
               }));
}

}  // namespace opscope::command
