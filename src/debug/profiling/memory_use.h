#pragma once

#include <map>
#include <vector>

#include "executor/runner.h"
#include "opscope/reports.h"

namespace opscope {

/// Works out, from the plans that a run goes through, what is alive at each step.
class MemoryTracker {
 public:
  void add(const Runner& runner, const Plan& plan);

  /// Of a plan that has been added.
  int64_t live_bytes(const Plan& plan, int step) const { return live_.at(plan.id)[step]; }

  MemoryUse summary(const ResolvedGraph& graph) const;

 private:
  std::map<std::uint64_t, std::vector<int64_t>> live_;
  std::map<const Runner*, MemoryUse> blocks_;  // A runner's stages share its arena and scratch.
  MemoryUse peak_;
};

}  // namespace opscope
