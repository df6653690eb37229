// Runs a model on generated inputs, times each step, and looks at an intermediate tensor.
//
//   debug_model small_cnn.json
#include <opscope/opscope.h>

#include <iostream>

int main(int argc, char** argv) try {
  const opscope::Model model = opscope::Model::load(argc > 1 ? argv[1] : "small_cnn.json");
  opscope::DebugExecutor exec(model, {.device = "cpu", .threads = 2});
  for (const auto& [name, tensor] : opscope::generate_inputs(model)) exec.set_input(name, tensor);

  exec.run();
  const opscope::Tensor y = exec.get_output(0);
  std::cout << "output " << to_string(y.type()) << " starts with " << y.data<float>()[0] << '\n';

  for (const auto& step : exec.run_individual({.number = 10, .repeat = 5, .min_repeat_ms = 2})) {
    std::cout << step.name << ' ' << step.median_us << " us\n";
  }

  const opscope::Tensor first = exec.get_node_output(0);
  std::cout << "the first node gives " << to_string(first.type()) << "\n\n";
  std::cout << exec.profile().to_table();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
