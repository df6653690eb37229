#include "debug/samples/tally.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "debug/numerics/conclusion.h"
#include "debug/numerics/tensor_error.h"
#include "debug/samples/pooling.h"

namespace opscope {

Expectation::Expectation(std::string sample, TensorMap given, const std::vector<Tensor>& results)
    : name(std::move(sample)), inputs(std::move(given)), padding(inputs) {
  for (const Tensor& result : results) outputs.push_back(padding.hide(result));
}

void Tally::add(const Expectation& expected, const std::vector<Tensor>& found) {
  outputs_.resize(found.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    TensorError error{.max_abs = INFINITY, .sqnr_db = kNotMeasured};
    if (found[i].shape() == expected.outputs[i].shape())
      error = measure_error(expected.padding.hide(found[i]), expected.outputs[i], 0, false).error;
    const Pooled one = pool_of(expected.name, error, expected.outputs[i]);
    Output& total = outputs_[i];
    add_to_pool(total.pool, total.error, one, error, one.min_sqnr_db < total.pool.min_sqnr_db);
    total.energies.emplace_back(one.signal * error.rel_l2 * error.rel_l2, one.signal);
  }
}

int Tally::worst() const {
  const auto found = std::ranges::min_element(
      outputs_, {}, [](const Output& output) { return sqnr_or_worst(output.error); });
  return static_cast<int>(found - outputs_.begin());
}

double Tally::sqnr_db() const {
  return empty() ? kNotMeasured : sqnr_or_worst(outputs_[worst()].error);
}

double Tally::uncertainty_db() const {
  if (!std::isfinite(sqnr_db())) return 0;
  const Output& output = outputs_[worst()];
  const double noise = output.pool.signal * output.error.rel_l2 * output.error.rel_l2;
  double variance = 0;  // Of the logarithm of the ratio of the two sums.
  for (const auto& [its_noise, its_signal] : output.energies) {
    if (its_signal > 0)
      variance += std::pow(its_noise / noise - its_signal / output.pool.signal, 2);
  }
  return 10 / std::numbers::ln10 * std::sqrt(variance);
}

}  // namespace opscope
