#pragma once

#include <string>
#include <vector>

#include "debug/samples/padding.h"
#include "opscope/numerics.h"

namespace opscope {

/// A sample, with the outputs that it should give.
struct Expectation {
  Expectation(std::string sample, TensorMap given, const std::vector<Tensor>& results);

  std::string name;
  TensorMap inputs;
  Padding padding;
  std::vector<Tensor> outputs;  ///< Without what that hides.
};

/// The errors of a model's outputs, over samples.
class Tally {
 public:
  struct Output {
    TensorError error;
    Pooled pool;
    std::vector<std::pair<double, double>> energies;  ///< Each sample's noise and signal.
  };

  void add(const Expectation& expected, const std::vector<Tensor>& found);

  bool empty() const { return outputs_.empty(); }
  int worst() const;  ///< The position of the output with the lowest SQNR.
  const Output& output(int index) const { return outputs_[index]; }

  /// The worst output's, or NaN without a sample.
  double sqnr_db() const;

  /// How far that may be off by the choice of samples: one standard error.
  double uncertainty_db() const;

 private:
  std::vector<Output> outputs_;
};

/// Runs any kind of executor, and gives its outputs in the order of `outputs`.
template <class Executor>
std::vector<Tensor> outputs_for(Executor& executor, const TensorMap& inputs,
                                const std::vector<TensorInfo>& outputs) {
  for (const auto& [name, tensor] : inputs) executor.set_input(name, tensor);
  executor.run();
  std::vector<Tensor> results;
  results.reserve(outputs.size());
  for (const TensorInfo& output : outputs) results.push_back(executor.get_output(output.name));
  return results;
}

}  // namespace opscope
