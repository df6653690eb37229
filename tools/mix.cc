#include "terminal.h"

namespace opscope::command {

int mix(CommandLine& line) {
  Setup setup;
  Output output;
  MixOptions options;
  std::string path;
  line.text("--to", "fp16|bf16|FILE", "The low precision, or the same model quantized", options.to,
            true);
  setup.declare_data(line, true);
  line.number("--min-sqnr", "The decibels that every output must reach (40)", options.min_sqnr_db);
  line.output("-o,--output", "The ONNX file to write", path);
  output.declare(line, {"html"}, "Write the report to a file", "--report");
  setup.declare(line);
  setup.declare_runtime(line);
  setup.declare_remote(line);
  line.parse();
  setup.will_read(options.to);
  const Model original = setup.load_model();
  options.data = setup.data;
  options.output = path;
  options.inputs = setup.given_inputs(original);
  options.executor = setup.executor;
  options.runtime = setup.other_runtime();
  options.server = setup.server;
  options.remote = setup.remote;
  const MixReport report = with_progress(setup.model, "mixing", options.progress,
                                         [&] { return opscope::mix(original, options); });
  output.write_report(report);
  return report.reached ? 0 : kFoundSomething;
}

}  // namespace opscope::command
