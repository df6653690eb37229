#include "runtime/files.h"
#include "terminal.h"

namespace opscope::command {

int dump(CommandLine& line) {
  Setup setup;
  CaptureOptions options;
  std::string path;
  bool as_json = false;
  line.text("-o,--output", "DIR", "A new or empty folder, or an earlier dump", path, true);
  line.list("--only", "GLOB", "Only tensors or nodes that match; may repeat", options.only);
  declare_node(line, "--until", "Run and save only what this node needs", options.until);
  line.choice("--format", {"table", "json"}, "json prints the manifest",
              [&](int index) { as_json = index == 1; });
  setup.declare(line);
  line.parse();
  DebugExecutor executor = setup.prepare();
  const std::int64_t count = with_progress(setup.model, "dumping", options.progress,
                                           [&] { return executor.dump(path, options); });
  const std::filesystem::path manifest = std::filesystem::path(path) / "manifest.json";
  print(as_json ? std::string(map_file(manifest).view)
                : strf("Saved {}, listed in {}\n", count_of(count, "tensor"), manifest));
  return 0;
}

}  // namespace opscope::command
