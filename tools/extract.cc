#include "formats/extensions.h"
#include "terminal.h"

namespace opscope::command {

int extract(CommandLine& line) {
  Setup setup;
  ExtractOptions options;
  std::optional<NameOrIndex> node;
  std::optional<NameOrIndex> to;
  std::string path;
  declare_node(line, "--node", "The one node to extract", node);
  declare_node(line, "--from", "Or the first of several", options.from);
  declare_node(line, "--to", "And the last", to);
  line.text("-o,--output", "PATH", "A folder, or a model's file ending in .onnx or .json", path,
            true);
  line.choice("--format", {"onnx", "json"}, "Of the model in a folder (onnx)",
              [&](int index) { options.json = index == 1; });
  setup.declare(line);
  line.parse();
  if (node ? options.from || to : !options.from || !to)
    throw invalid("expected either --node, or both --from and --to");
  if (const std::string name = lower_case(path);
      !name.ends_with(".onnx") && !name.ends_with(".json"))
    check_folder_name(path, "onnx json");
  options.to = node.value_or(to.value_or(""));
  DebugExecutor executor = setup.prepare();
  const std::vector<std::filesystem::path> files =
      within(setup.model, [&] { return executor.extract(path, options); });
  print(
      strf("Wrote {}, with its inputs and the outputs seen. To check it:\n  opscope diff {} -i {} "
           "--against {}\n",
           files[0], files[0], files[1], files[2]));
  return 0;
}

}  // namespace opscope::command
