#include "formats/extensions.h"
#include "terminal.h"

namespace opscope::command {

int convert(CommandLine& line) {
  Setup setup;
  std::string path;
  line.output("-o,--output", "A name ending in .onnx, or in .json for graph JSON", path, true);
  setup.declare_model(line);
  setup.declare_loading(line);
  line.parse();
  check_extension(path, "json onnx", "a model");
  setup.load_model().save(path);
  notice(strf("wrote {}{}", path, lower_case(path).ends_with(".onnx") ? "" : ", as graph JSON"));
  return 0;
}

}  // namespace opscope::command
