#include "formats/extensions.h"
#include "terminal.h"

namespace opscope::command {

int tune(CommandLine& line) {
  Setup setup;
  Output output;
  output.declare_unchecked(line, "The tuning file to add to (MODEL.tuning.json)");
  std::string path;
  line.then([&] {
    path = std::exchange(output.path, "");
    if (path.empty()) {
      path = std::filesystem::path(setup.model).stem().string() + ".tuning.json";
      reserve_output(path);
    }
    check_extension(path, "json", "tuning choices");
    // Every kernel is tried whatever --tuning says, and adding to that file loses nothing.
    std::error_code absent;
    if (std::filesystem::equivalent(path, setup.executor.tuning, absent))
      setup.executor.tuning.clear();
  });
  setup.declare(line);
  setup.declare_remote(line);
  line.parse();
  setup.on_own_executor([&](auto& executor) {
    Progress progress;
    output.write_report(with_progress(setup.model, "tuning", progress,
                                      [&] { return executor.tune(path, progress); }));
  });
  notice(strf("saved the choices; use them with --tuning {}", path));
  return 0;
}

}  // namespace opscope::command
