// What is measured of each layer before the search.
#pragma once

#include <vector>

#include "debug/mixing/lowering.h"
#include "debug/mixing/trials.h"
#include "opscope/profile.h"

namespace opscope {

struct LayerCosts {
  std::vector<double> us;  ///< What restoring it adds to a run. Always positive.
  std::vector<double> flops;
};

LayerCosts layer_costs(const Lowering& lowering, const Profile& original, const Profile& low);

/// The layers that read or give a value too near the largest float16, on any of the samples.
LayerGroup overflowing_layers(const Lowering& lowering, const std::vector<Expectation>& samples,
                              ExecutorOptions options);

}  // namespace opscope
