#include "runtime/errors.h"
#include "terminal.h"

namespace opscope::command {

void profile(const Arguments& arguments) {
  DebugExecutor executor = prepare_executor(arguments);
  write_report(
      arguments, within(arguments.model, [&] {
        ProgressLine progress("profiling");
        return executor.profile({arguments.runs, arguments.device_kernels, progress.callback()});
      }));
}

}  // namespace opscope::command
