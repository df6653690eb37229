// opscope-export-cases FOLDER: writes each op case, its inputs and the reference kernels' outputs,
// for tests/python to check against ONNX Runtime.
#include <iostream>

#include "runtime/files.h"
#include "support/cases.h"
#include "support/sketch.h"

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: opscope-export-cases FOLDER [--onnx]");
  for (const opscope::testing::Case& test : opscope::testing::load_cases()) {
    const std::string stem = std::string(argv[1]) + "/" + test.name;
    const opscope::testing::Sketch sketch(test.sketch);
    opscope::DebugExecutor executor = sketch.executor({.kernels = opscope::Kernels::kReference});
    opscope::write_file(stem + ".json", sketch.json);
    if (argc > 2) {
      executor.model().save(stem + ".onnx");
      continue;
    }
    opscope::save_tensors(stem + ".inputs.npz", sketch.inputs);
    opscope::save_tensors(stem + ".outputs.npz", opscope::testing::capture_all(executor));
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
