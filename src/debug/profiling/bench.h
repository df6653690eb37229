#pragma once

#include "executor/executor_impl.h"
#include "opscope/debug_executor.h"

namespace opscope {

BenchReport time_whole_runs(GraphExecutor::Impl& session, const BenchOptions& options);

}  // namespace opscope
