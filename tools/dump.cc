#include "debug/capture/saving.h"
#include "formats/extensions.h"
#include "runtime/files.h"
#include "terminal.h"

namespace opscope::command {

int dump(CommandLine& line) {
  Setup setup;
  CaptureOptions options;
  std::string path;
  bool as_json = false;
  bool as_tvm = false;
  line.text("-o,--output", "PATH",
            "A new or empty folder, an earlier dump, or a .npz, .safetensors or .params file", path,
            true);
  line.list("--only", "GLOB", "Only tensors or nodes that match; may repeat", options.only);
  line.list("--op", "TYPE", "Only the outputs of this op; may repeat", options.ops);
  line.flag("--stats-only", "Statistics in the manifest, and no values", options.stats_only);
  declare_node(line, "--until", "Run and save only what this node needs", options.until);
  line.choice("--format", {"table", "json", "tvm"},
              "json prints the manifest; tvm writes TVM's debugger's folder", [&](int index) {
                as_json = index == 1;
                as_tvm = index == 2;
              });
  setup.declare(line);
  setup.declare_calls(line);
  setup.declare_runtime(line);
  setup.declare_remote(line);
  line.parse();
  setup.give_calls(options);
  if (!as_tvm && is_one_file_dump(path)) {
    reserve_output(path);
  } else {
    check_folder_name(path, as_tvm ? "" : "npz safetensors params");
  }
  if (as_tvm) {
    setup.expect_one_own_call("--format tvm");
    const std::filesystem::path folder = setup.on_own_executor([&](auto& executor) {
      return with_progress(setup.model, "dumping", options.progress, [&] {
        if constexpr (kIsLocal<decltype(executor)>) {
          return tvm::dump(executor, path, options);
        } else {
          return executor.dump_for_tvm(path, options);
        }
      });
    });
    print(strf("Saved {}\n", folder));
    return 0;
  }
  const std::int64_t count = setup.on_executor([&](auto& executor) {
    return with_progress(setup.model, "dumping", options.progress, [&] {
      const std::int64_t saved = executor.dump(path, options);
      if constexpr (kIsLocal<decltype(executor)>) executor.flush_checkpoints();
      return saved;
    });
  });
  if (!std::filesystem::is_directory(path)) {
    print(as_json ? strf("{{\"tensors\": {}}}\n", count)
                  : strf("Saved {} in {}\n", count_of(count, "tensor"), path));
    return 0;
  }
  const std::filesystem::path manifest = std::filesystem::path(path) / "manifest.json";
  print(as_json ? std::string(map_own_file(manifest).view)
                : strf("Saved {}, listed in {}\n", count_of(count, "tensor"), manifest));
  return 0;
}

}  // namespace opscope::command
