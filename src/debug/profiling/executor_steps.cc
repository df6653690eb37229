#include "debug/profiling/executor_steps.h"

#include "debug/profiling/explain.h"
#include "kernels/weight_cache.h"

namespace opscope {
namespace {

/// Where a tensor happens to lie in the caches can move a step's time by a tenth, for as long as
/// the memory lasts. So both sides of a comparison work in the same memory.
class SharedMemory {
 public:
  SharedMemory(GraphExecutor::Impl& a, GraphExecutor::Impl& b) : sides_{&a, &b} {
    a.runner().frame().arena().share_with(b.runner().frame().arena());
  }
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory() {
    for (GraphExecutor::Impl* side : sides_) side->release_memory();
  }

 private:
  std::array<GraphExecutor::Impl*, 2> sides_;
};

}  // namespace

double ExecutorSteps::timed_run(Observer* observer) {
  return executor_.call([&] {
    if (std::exchange(is_cold_, false)) executor_.run({nullptr, true});
    const int64_t start = timer_.watch().now();
    executor_.run({observer, true});
    return timer_.watch().since_us(start);
  });
}

StepSource::Sample ExecutorSteps::run_observed() {
  const double us = timed_run(&timer_);
  Sample sample{us, timer_.take_timer_us(), timer_.take_totals()};
  // A GPU's second run records its work, which no later one has to.
  if (!std::exchange(has_run_, true) && executor_.target().device()) run_observed();
  return sample;
}

double ExecutorSteps::timer_cost_us(const std::string& device) const {
  return device == "cpu" ? 2 * timer_.watch().cost_ns() / 1000
                         : executor_.target().device()->mark_cost_us();
}

void ExecutorSteps::explain(Profile& profile, const ProfileOptions& options) {
  Timeline timeline;
  timer_.trace(executor_, true, timeline);
  profile.timeline = timeline.spans();
  for (const auto& collector : options.collectors) add_metrics(executor_, *collector, profile);
  if (options.device_kernels && executor_.target().device()) add_device_kernels(executor_, profile);
  add_subnormals(executor_, profile);
  add_ceilings(profile, executor_.target().device(), executor_.target().cache() != nullptr);
}

Comparison compare(DebugExecutor& before, DebugExecutor& after, const CompareOptions& options) {
  const SharingByValue weights;  // Like the memory below, if they are not packed already.
  ExecutorSteps first(before.impl());
  ExecutorSteps second(after.impl());
  std::optional<SharedMemory> shared;
  return compare_steps(first, second, options,
                       [&] { shared.emplace(before.impl(), after.impl()); });
}

}  // namespace opscope
