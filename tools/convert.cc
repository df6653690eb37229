#include "terminal.h"

namespace opscope::command {

int convert(CommandLine& line) {
  Setup setup;
  std::string path;
  line.text("-o,--output", "FILE", "The JSON file to write", path, true);
  setup.declare_model(line);
  setup.declare_loading(line);
  line.parse();
  if (lower_case(path).ends_with(".onnx")) {
    throw invalid("convert writes graph JSON; expected a name such as model.json, found '{}'",
                  path);
  }
  setup.load_model().save(path);
  notice("wrote " + path);
  return 0;
}

}  // namespace opscope::command
