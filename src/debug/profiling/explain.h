// What a profile says beyond its times. Each adds to the rows of a profile of the same executor,
// and all but the first make a run or a few of their own.
#pragma once

#include "executor/executor_impl.h"
#include "opscope/profile.h"

namespace opscope {

void add_ceilings(Profile& profile, Device* device = nullptr, bool has_cache = false);
void add_subnormals(GraphExecutor::Impl& executor, Profile& profile);
void add_device_kernels(GraphExecutor::Impl& executor, Profile& profile);
void add_metrics(GraphExecutor::Impl& executor, MetricCollector& collector, Profile& profile);

/// Fills in a step's rates from its time, which is that of so many calls.
void set_rates(StepProfile& step, int64_t calls);

}  // namespace opscope
