#pragma once

#include "executor/executor_impl.h"
#include "opscope/debug_executor.h"

namespace opscope {

/// `node` is null to time every step.
TimingReport time_steps(GraphExecutor::Impl& executor, const TimingOptions& options,
                        const ResolvedNode* node);

TuningReport tune_kernels(const GraphExecutor::Impl& executor, const std::filesystem::path& path,
                          const Progress& progress);

}  // namespace opscope
