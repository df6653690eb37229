#include "terminal.h"

namespace opscope::command {

int convert(CommandLine& line) {
  Setup setup;
  std::string path;
  line.text("-o,--output", "FILE", "A name ending in .onnx, or else graph JSON", path, true);
  setup.declare_model(line);
  setup.declare_loading(line);
  line.parse();
  setup.load_model().save(path);
  notice("wrote " + path);
  return 0;
}

}  // namespace opscope::command
