#pragma once

#include <map>
#include <string>

#include "debug/mixing/assembly.h"
#include "debug/samples/samples.h"
#include "debug/samples/tally.h"
#include "opscope/mix.h"

namespace opscope {

struct Verdict {
  Tally all;
  Tally searched;
  Tally held_out;
};

/// Runs whole models where the options say: here, on another runtime, or on another machine.
class Judge {
 public:
  Judge(const Model& original, const MixOptions& options, const Samples& samples);

  std::string name() const;

  /// What the original makes of a sample, here.
  Expectation expect(int sample);

  /// Over all samples, one at a time. `searched` marks those that the search uses.
  Verdict judge(const Model& model, const std::vector<bool>& searched);

  /// On the first sample.
  Profile profile(const Model& model) const;

 private:
  template <class Work>
  auto on_executor(const Model& model, const Work& work) const;

  const MixOptions& options_;
  const Samples& samples_;
  GraphExecutor original_;
};

}  // namespace opscope
