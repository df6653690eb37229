// Choosing CPU kernels by measurement rather than by rule.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "opscope/graph_executor.h"

namespace opscope {

/// The kernel to try first, by `step_key`. The key "" stands for every step.
using KernelChoices = std::map<std::string, std::string>;

/// "Conv [1,64,56,56] [64,64,3,3] -> [1,64,56,56]": the shapes of its first two inputs and its
/// output.
std::string step_key(const std::string& op, const std::vector<Shape>& inputs, const Shape& output);

/// This machine's CPU, as tuning files name it.
std::string cpu_name();

/// Those in `options.tuning` for this CPU and number of threads.
KernelChoices load_choices(const ExecutorOptions& options);

}  // namespace opscope
