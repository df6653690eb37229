#pragma once

#include "executor/executor_impl.h"
#include "opscope/debug_executor.h"

namespace opscope {

/// `node` is null to time every step.
TimingReport time_steps(GraphExecutor::Impl& session, const TimingOptions& options,
                        const ResolvedNode* node);

Profile profile_steps(GraphExecutor::Impl& session, const ProfileOptions& options);

TuningReport tune_kernels(const GraphExecutor::Impl& session, const std::filesystem::path& path,
                          const Progress& progress);

// The notes on rows that have no ordinary time.
inline constexpr const char* kNoWork = "no work: its outputs are empty";
inline constexpr const char* kTooFast = "too fast to measure with this clock";

}  // namespace opscope
