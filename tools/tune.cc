#include "runtime/errors.h"
#include "terminal.h"

namespace opscope::command {

void tune(const Arguments& arguments) {
  DebugExecutor executor = prepare_executor(arguments);
  const std::string path =
      arguments.output.empty()
          ? std::filesystem::path(arguments.model).stem().string() + ".tuning.json"
          : arguments.output;
  const TuningReport report = within(arguments.model, [&] {
    ProgressLine progress("tuning");
    return executor.tune(path, progress.callback());
  });
  Arguments on_screen = arguments;
  on_screen.output.clear();
  write_report(on_screen, report);
  notice(strf("saved the choices; use them with --tuning {}", path));
}

}  // namespace opscope::command
