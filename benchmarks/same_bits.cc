// opscope-same-bits MODEL INPUTS [DEVICE]: fails if observing a run changes any bit of its outputs.
#include <cstring>
#include <iostream>

#include "opscope/opscope.h"

namespace {

bool same_outputs(opscope::GraphExecutor& a, opscope::GraphExecutor& b, const char* after) {
  for (const opscope::TensorInfo& output : a.outputs()) {
    const opscope::Tensor x = a.get_output(output.name);
    const opscope::Tensor y = b.get_output(output.name);
    if (x.type() == y.type() && std::memcmp(x.raw_data(), y.raw_data(), x.byte_size()) == 0)
      continue;
    std::cerr << "output '" << output.name << "' differs after " << after << '\n';
    return false;
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4)
    throw std::invalid_argument("usage: opscope-same-bits MODEL INPUTS [DEVICE]");
  const opscope::Model model = opscope::Model::load(argv[1]);
  const opscope::ExecutorOptions options{.device = argc == 4 ? argv[3] : "cpu"};
  opscope::GraphExecutor plain(model, options);
  opscope::DebugExecutor observed(model, options);
  for (const auto& [name, tensor] : opscope::load_tensors(argv[2])) {
    plain.set_input(name, tensor);
    observed.set_input(name, tensor);
  }
  plain.run();
  bool same = same_outputs(plain, observed, "partial execution");
  observed.profile({.runs = 1});
  same &= same_outputs(plain, observed, "a profile");
  observed.run_individual({.number = 1, .repeat = 1});
  same &= same_outputs(plain, observed, "run_individual");
  observed.capture([](const opscope::CapturedTensor&) {});
  same &= same_outputs(plain, observed, "a capture");
  return same ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
