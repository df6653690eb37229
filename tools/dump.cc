#include "runtime/errors.h"
#include "runtime/files.h"
#include "terminal.h"

namespace opscope::command {

void dump(const Arguments& arguments) {
  DebugExecutor executor = prepare_executor(arguments);
  const std::int64_t count = within(arguments.model, [&] {
    ProgressLine progress("dumping");
    CaptureOptions options = arguments.capture;
    options.progress = progress.callback();
    return executor.dump(arguments.output, options);
  });
  const std::filesystem::path manifest = std::filesystem::path(arguments.output) / "manifest.json";
  print(arguments.format == "json"
            ? std::string(map_file(manifest).view)
            : strf("Saved {}, listed in {}\n", count_of(count, "tensor"), manifest));
}

}  // namespace opscope::command
