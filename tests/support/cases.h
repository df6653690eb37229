// The table of op cases in tests/cases, which every back end must pass.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "debug/numerics/tensor_error.h"
#include "graph/op_def.h"
#include "opscope/opscope.h"

namespace opscope::testing {

struct Case {
  std::string name;  ///< "FILE_LINE".
  std::string sketch;
  std::string steps{};  ///< What follows "=>": the plan that it must get, as `steps_of` writes it.
};

/// From the folder that OPSCOPE_CASES names, or else from the source tree.
std::vector<Case> load_cases();

/// The table's small cases of one node, with their inputs in this dtype wherever the op takes it.
std::vector<Case> cases_of_dtype(DType dtype);

/// A way to run the table on a device: under a precision, or with its inputs in 16 bits.
struct DeviceForm {
  /// "fp32", "fp16" or "bf16" for a precision; "float16" or "bfloat16" for a dtype.
  DeviceForm(const std::string& device, const std::string& name);

  ExecutorOptions options;
  std::vector<Case> cases;
  double tolerance = 2e-5;
};

/// False for the ops that do not suit a line of the table, and have tests of their own.
bool needs_cases(const Op& op);

/// Each node's op, with its domain.
std::vector<std::string> ops_in(const Case& test);

/// The steps that hold nodes, each with the ops that it fuses and its kernel:
/// "Conv+Relu highway.conv, Neg highway.unary". With no such step, "nothing".
std::string steps_of(const PlanReport& plan);

/// Every node's outputs.
TensorMap capture_all(DebugExecutor& executor);

/// The first difference, or "". Integers, NaN and the infinities must match exactly, and floats
/// within `tolerance` of their own size plus the tensor's typical one.
///
/// With `rounded_factors` a sum's error follows its terms, however small the sum. The largest size
/// then takes the place of the typical one, and levels of 8 bits have that tolerance too.
std::string difference(const Tensor& found, const Tensor& expected, double tolerance,
                       bool rounded_factors = false);

/// Runs a case with these options. Returns "" if every tensor matches the reference kernels', no
/// byte beside an output is touched, and observing changes no bit; else what went wrong.
std::string check_case(const Case& test, const ExecutorOptions& options, double tolerance = 2e-5);

}  // namespace opscope::testing
