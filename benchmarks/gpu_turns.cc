// opscope-gpu-turns MODEL INPUTS DEVICE PRECISION
//
// Keeps a model loaded, with its inputs and outputs in the device's memory. For each count of runs
// that it reads, it prints their median in milliseconds.
#include <chrono>
#include <iostream>
#include <map>

#include "debug/profiling/statistics.h"
#include "executor/executor_impl.h"
#include "opscope/opscope.h"

int main(int argc, char** argv) try {
  using opscope::Precision;
  if (argc != 5)
    throw std::invalid_argument("usage: opscope-gpu-turns MODEL INPUTS DEVICE PRECISION");
  const std::map<std::string, Precision> precisions{{"fp32", Precision::kFp32},
                                                    {"tf32", Precision::kTf32},
                                                    {"fp16", Precision::kFp16},
                                                    {"bf16", Precision::kBf16}};
  opscope::GraphExecutor executor(opscope::Model::load(argv[1]),
                                  {.device = argv[3], .precision = precisions.at(argv[4])});
  const opscope::Target& target = executor.impl().target();
  const opscope::Side side = target.device() ? opscope::kDevice : opscope::kHost;
  for (const auto& [name, tensor] : opscope::load_tensors(argv[2]))
    executor.set_input_zero_copy(name, target.on(side, tensor.clone()));
  executor.keep_outputs_on_device(side == opscope::kDevice);
  for (int runs = 0; std::cin >> runs;) {
    std::vector<double> times;
    for (int run = -2; run < runs; ++run) {
      const auto start = std::chrono::steady_clock::now();
      executor.run();
      const std::chrono::duration<double, std::milli> took =
          std::chrono::steady_clock::now() - start;
      if (run >= 0) times.push_back(took.count());
    }
    std::cout << opscope::median(times) << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
