// opscope-export-cases FOLDER [--onnx | DTYPE]: writes each op case, or those derived for a dtype,
// with its inputs and the reference kernels' outputs, for tests/python to check against ONNX
// Runtime.
#include <iostream>

#include "runtime/dtype.h"
#include "runtime/files.h"
#include "support/cases.h"
#include "support/sketch.h"

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: opscope-export-cases FOLDER [--onnx | DTYPE]");
  const std::string mode = argc > 2 ? argv[2] : "";
  for (const opscope::testing::Case& test :
       mode.empty() || mode == "--onnx"
           ? opscope::testing::load_cases()
           : opscope::testing::cases_of_dtype(opscope::parse_dtype(mode))) {
    const std::string stem = std::string(argv[1]) + "/" + test.name;
    const opscope::testing::Sketch sketch(test.sketch);
    opscope::DebugExecutor executor = sketch.executor({.kernels = opscope::Kernels::kReference});
    opscope::write_file(stem + ".json", sketch.json);
    if (mode == "--onnx") {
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
