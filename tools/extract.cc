#include "formats/extensions.h"
#include "terminal.h"

namespace opscope::command {

int extract(CommandLine& line) {
  Setup setup;
  ExtractOptions options;
  std::optional<NameOrIndex> to;
  std::string path;
  line.list("--node", "NODE", "A node to extract; may repeat", options.nodes);
  declare_node(line, "--from", "Or the first of several", options.from);
  declare_node(line, "--to", "And the last", to);
  line.text("-o,--output", "PATH", "A folder, or a model's file ending in .onnx or .json", path,
            true);
  line.choice("--format", {"onnx", "json"}, "Of the model in a folder (onnx)",
              [&](int index) { options.json = index == 1; });
  setup.declare(line);
  setup.declare_runtime(line);
  line.parse();
  const bool is_own = setup.runtime.name.empty();
  if (options.from || to ? !options.from || !to || !options.nodes.empty()
                         : options.nodes.empty() && is_own)
    throw invalid("expected either --node, or both --from and --to");
  if (const std::string name = lower_case(path);
      !name.ends_with(".onnx") && !name.ends_with(".json"))
    check_folder_name(path, "onnx json");
  options.to = to.value_or("");
  const auto write = [&](auto executor) {
    return within(setup.model, [&] { return executor.extract(path, options); });
  };
  const std::vector<std::filesystem::path> files =
      is_own ? write(setup.prepare()) : write(setup.prepare_runtime());
  print(is_own ? strf("Wrote {}, with its inputs and the outputs seen. To check it:\n  opscope "
                      "diff {} -i {} "
                      "--against {}\n",
                      files[0], files[0], files[1], files[2])
               : strf("Wrote {}, with its inputs and opscope's outputs. To check it without "
                      "opscope:\n  python {}\n",
                      files[0], files[3]));
  return 0;
}

}  // namespace opscope::command
