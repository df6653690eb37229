#include "terminal.h"

namespace opscope::command {

int tune(CommandLine& line) {
  Setup setup;
  Output output;
  output.declare(line, {}, "The tuning file to add to (MODEL.tuning.json)");
  setup.declare(line);
  line.parse();
  std::string path = std::exchange(output.path, "");
  if (path.empty()) path = std::filesystem::path(setup.model).stem().string() + ".tuning.json";
  DebugExecutor executor = setup.prepare();
  Progress progress;
  output.write_report(with_progress(setup.model, "tuning", progress,
                                    [&] { return executor.tune(path, progress); }));
  notice(strf("saved the choices; use them with --tuning {}", path));
  return 0;
}

}  // namespace opscope::command
