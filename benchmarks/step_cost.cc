// opscope-step-cost: the time of a step, kernel included, in a chain of 1,000 tiny unfused ops.
#include <chrono>
#include <iostream>

#include "debug/profiling/statistics.h"
#include "opscope/opscope.h"
#include "runtime/text.h"

int main() try {
  constexpr int kOps = 1000;
  std::vector<std::string> nodes(kOps);
  for (int i = 0; i < kOps; ++i) {
    nodes[i] = opscope::strf(R"({{"op": "{}", "inputs": ["t{}"{}], "outputs": ["t{}"]}})",
                             i % 2 == 0 ? "Add" : "Neg", i, i % 2 == 0 ? R"(, "t0")" : "", i + 1);
  }
  const opscope::Model model = opscope::Model::parse(opscope::strf(
      R"({{"format": "opscope", "version": 1, "nodes": [{}], "outputs": ["t{}"],
           "inputs": [{{"name": "t0", "dtype": "float32", "shape": [4]}}]}})",
      opscope::join(nodes, ","), kOps));
  opscope::DebugExecutor executor(model, {.fuse = false});
  executor.set_input(0, opscope::Tensor(opscope::DType::kFloat32, {4}));
  std::vector<double> samples(2000);
  for (double& sample : samples) {
    const auto start = std::chrono::steady_clock::now();
    executor.run();
    sample =
        std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() /
        kOps;
  }
  std::cout << opscope::strf("a step of 4 elements takes {:.0f} ns, its kernel included\n",
                             opscope::median(samples));
  const opscope::Profile::Run run = executor.profile({.runs = 1000}).run;
  std::cout << opscope::strf("profiling adds {:.0f} ns to it\n", 1000 * run.observer_us / kOps);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
