#pragma once

#include "opscope/graph_executor.h"
#include "opscope/profile.h"
#include "runtime/device.h"

namespace opscope {

/// `device` may be null.
Machine describe_machine(const Device* device);

RunOptions describe_options(const ExecutorOptions& options);

/// Whether opscope itself was compiled without optimisation, or with a sanitizer.
bool is_debug_build();

/// What the team of threads in force can do, with working sets up to one that holds `bytes`. Each
/// figure is measured once in a process, on the real clock.
Ceiling cpu_ceiling(std::int64_t bytes);

/// Operations a second in "int8" or "bf16": those of the micro-kernel within the level-1 cache.
double cpu_peak_in(const std::string& precision);

}  // namespace opscope
