// opscope-new-length MODEL: what planning for a new sequence length costs, as a share of a run at
// 128 tokens. The model's dimensions must be called "batch" and "sequence".
#include <chrono>
#include <iostream>
#include <vector>

#include "debug/profiling/statistics.h"
#include "opscope/opscope.h"
#include "runtime/text.h"

namespace {

using opscope::GraphExecutor;

void set_length(GraphExecutor& executor, std::int64_t tokens) {
  for (const auto& [name, tensor] : opscope::generate_inputs(
           executor.model(), {}, {.dims = {{"batch", 1}, {"sequence", tokens}}})) {
    executor.set_input(name, tensor);
  }
}

double run_ms(GraphExecutor& executor) {
  const auto start = std::chrono::steady_clock::now();
  executor.run();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: opscope-new-length MODEL");
  GraphExecutor executor(opscope::Model::load(argv[1]), {.threads = 2});
  std::vector<double> plain;
  std::vector<double> extra;
  for (std::int64_t tokens = 97; tokens < 128; ++tokens) {
    set_length(executor, 128);
    run_ms(executor);
    plain.push_back(run_ms(executor));
    set_length(executor, tokens);
    const double first = run_ms(executor);
    extra.push_back(first - run_ms(executor));
  }
  std::cout << opscope::strf("a new length costs {:.2f} ms, {:.1f}% of a run at 128 tokens\n",
                             opscope::median(extra),
                             100 * opscope::median(extra) / opscope::median(plain));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
