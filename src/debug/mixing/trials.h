#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "debug/mixing/assembly.h"
#include "debug/samples/tally.h"
#include "opscope/graph_executor.h"

namespace opscope {

/// Runs mixtures on some samples. It keeps tensors of one mixture, so that another costs only the
/// nodes after their first difference.
class MixtureTrials {
 public:
  explicit MixtureTrials(ExecutorOptions options) : options_(std::move(options)) {}

  void add(Expectation sample);
  bool is_full() const;  ///< More samples would take too much time or memory.
  const std::vector<Expectation>& samples() const { return samples_; }

  /// Keeps this one's tensors from now on.
  void settle(const Mixture& mixture);

  void run(const Mixture& mixture, Tally& tally) const;

 private:
  struct Kept {
    DType dtype;
    std::vector<Tensor> by_sample;
  };

  /// The part of it that is still to be run.
  Model rest_of(const Mixture& mixture) const;
  TensorMap inputs_of(const Model& rest, const Mixture& mixture, std::size_t sample) const;

  ExecutorOptions options_;
  std::vector<Expectation> samples_;
  std::int64_t sample_bytes_ = 0;
  std::unordered_map<std::uint64_t, Kept> kept_;  // By signature.
};

}  // namespace opscope
