// The table of op cases in tests/cases, which every back end must pass.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "debug/numerics/tensor_error.h"
#include "opscope/opscope.h"

namespace opscope::testing {

struct Case {
  std::string name;  ///< "FILE_LINE".
  std::string sketch;
  int steps = -1;  ///< From a trailing "=> N": the steps that hold nodes, once fused.
};

/// From the folder that OPSCOPE_CASES names, or else from the source tree.
std::vector<Case> load_cases();

/// Every node's outputs.
TensorMap capture_all(DebugExecutor& executor);

/// The first difference, or "". Integers, NaN and the infinities must match exactly, and floats
/// within `tolerance` of their own size plus the tensor's typical one.
std::string difference(const Tensor& found, const Tensor& expected, double tolerance);

/// Runs a case with these options. Returns "" if every tensor matches the reference kernels', no
/// byte beside an output is touched, and observing changes no bit; else what went wrong.
std::string check_case(const Case& test, const ExecutorOptions& options, double tolerance = 2e-5);

}  // namespace opscope::testing
