#pragma once

#include <list>
#include <memory>
#include <vector>

#include "executor/frame.h"

namespace opscope {

/// The most recently used plans of each of a program's stages.
class PlanCache {
 public:
  PlanCache(const Program& program, const Target& target)
      : program_(program), target_(target), plans_(program.stages.size()) {}

  /// The plan for the frame's fresh inputs, made if need be. It leaves out what needs others.
  const std::shared_ptr<const Plan>& plan_for(int stage, const Frame& frame);

 private:
  bool fits(const Plan& plan, const Frame& frame) const;

  const Program& program_;
  const Target& target_;
  std::vector<std::list<std::shared_ptr<const Plan>>> plans_;  // By stage, the latest first.
};

}  // namespace opscope
