#include "runtime/errors.h"
#include "terminal.h"

namespace opscope::command {

void convert(const Arguments& arguments) {
  if (lower_case(arguments.output).ends_with(".onnx")) {
    throw invalid("convert writes graph JSON; expected a name such as model.json, found '{}'",
                  arguments.output);
  }
  Model::load(arguments.model, arguments.load).save(arguments.output);
  notice("wrote " + arguments.output);
}

}  // namespace opscope::command
