// opscope-run-cases DEVICE [MODEL INPUTS]
//
// Runs every op case on a device against the reference kernels. With a model, checks instead that
// it runs wholly on that device and gives the CPU's first output. DEVICE may be "sim".
#include <iostream>

#include "runtime/text.h"
#include "support/cases.h"
#include "support/simulated_gpu.h"

namespace {

using opscope::strf;
namespace testing = opscope::testing;

struct Tally {
  int passed = 0;
  int failed = 0;

  void check(const std::string& name, const std::function<std::string()>& find_problem) {
    std::string problem;
    try {
      problem = find_problem();
    } catch (const std::exception& error) {
      problem = error.what();
    }
    ++(problem.empty() ? passed : failed);
    if (!problem.empty()) std::cout << "FAILED " << name << ": " << problem << '\n' << std::flush;
  }
};

std::string check_model(const std::string& device, const char* path, const char* inputs) {
  const opscope::Model model = opscope::Model::load(path);
  opscope::DebugExecutor cpu(model);
  opscope::DebugExecutor executor(model, {.device = device});
  for (const auto& [name, tensor] : opscope::load_tensors(inputs)) {
    cpu.set_input(name, tensor);
    executor.set_input(name, tensor);
  }
  for (const opscope::StepInfo& step : executor.plan().steps) {
    if (!step.device.starts_with(device))
      return strf("step '{}' ({}) runs on {}", step.name, step.op, step.device);
  }
  executor.run();
  cpu.run();
  const std::string output = model.outputs()[0].name;
  return testing::difference(executor.get_output(output), cpu.get_output(output), 1e-3);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 4)
    throw std::invalid_argument("usage: opscope-run-cases DEVICE [MODEL INPUTS]");
  testing::SimulatedGpu::install();
  const std::string device = argv[1];
  Tally tally;
  if (argc == 4) {
    tally.check(argv[2], [&] { return check_model(device, argv[2], argv[3]); });
  } else {
    for (const testing::Case& test : testing::load_cases()) {
      tally.check(test.name, [&] { return testing::check_case(test, {.device = device}); });
    }
  }
  std::cout << tally.passed << " passed, " << tally.failed << " failed\n";
  return tally.failed == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
