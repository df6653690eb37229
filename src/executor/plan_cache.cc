#include "executor/plan_cache.h"

#include <cstring>

#include "runtime/log.h"

namespace opscope {

bool PlanCache::fits(const Plan& plan, const Frame& frame) const {
  const std::vector<ValueId>& inputs = program_.stages[plan.stage].inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Operand& planned = plan.key[i];
    const Tensor& given = frame.held(inputs[i]);
    if (planned.present != frame.is_fresh(inputs[i])) return false;
    if (!planned.present) continue;
    if (planned.shape != given.shape() ||
        (planned.constant &&
         std::memcmp(planned.constant->data, frame.boundary(inputs[i]).raw_data(),
                     given.byte_size()) != 0)) {
      return false;
    }
  }
  return plan.on_device == frame.on_device(program_.stages[plan.stage]);
}

const std::shared_ptr<const Plan>& PlanCache::plan_for(int stage, const Frame& frame) {
  auto& cached = plans_[stage];
  for (auto plan = cached.begin(); plan != cached.end(); ++plan) {
    if (!fits(**plan, frame)) continue;
    cached.splice(cached.begin(), cached, plan);
    return cached.front();
  }
  std::vector<Operand> key;
  for (const ValueId id : program_.stages[stage].inputs) {
    const Tensor& given = frame.held(id);
    key.push_back({frame.is_fresh(id), given.dtype(), given.shape(), {}, {}});
    if (key.back().present && program_.decides_shape[id])
      key.back().constant = make_constant(frame.boundary(id).clone());
  }
  // The new plan comes first, so that the packed weights of the one it evicts are still there.
  cached.push_front(std::make_shared<Plan>(make_plan(program_, stage, std::move(key), target_,
                                                     frame.on_device(program_.stages[stage]))));
  if (std::ssize(cached) > target_.options().max_cached_plans) cached.pop_back();
  const Plan& plan = *cached.front();
  log_at(LogLevel::kInfo, "planned stage {}: {} steps, an arena of {} bytes", stage,
         plan.steps.size(), plan.arena_bytes[kHost] + plan.arena_bytes[kDevice]);
  return cached.front();
}

}  // namespace opscope
