// What the DebugExecutor returns. Times are in microseconds; one that could not be measured is NaN
// here and null in JSON.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "opscope/tensor.h"

namespace opscope {

inline constexpr double kNotMeasured = std::numeric_limits<double>::quiet_NaN();

/// A tensor as a step reads or writes it.
struct StepTensor {
  std::string name{};
  TensorType type{};
  std::string layout{};  ///< "row-major", "channels-last", "packed" or "strides[...]".
};

/// One kernel launch.
struct StepInfo {
  std::string name{};
  std::string op{};  ///< When fused, the main node's, or the one that the nodes spell out.
  std::string kernel{};
  std::string device{};
  std::vector<std::string> nodes{};  ///< None for an inserted copy or layout change.
  std::vector<std::string> ops{};    ///< Each of those nodes' op.
  std::string parent{};              ///< The If or Loop whose body holds the step, if any.
  std::vector<StepTensor> inputs{};
  std::vector<StepTensor> outputs{};
  std::int64_t flops = 0;
  std::int64_t bytes = 0;
  std::vector<std::string> declined{};  ///< Why each kernel tried before this one was not used.
};

/// A node that is in no step.
struct ElidedNode {
  std::string name{};
  std::string op{};
  std::string reason{};  ///< "constant", "view", "unused" or "not run".
};

/// What every report says about the run that it describes.
struct ReportHeader {
  std::string device{};
  int threads = 0;
  std::vector<StepTensor> inputs{};
  std::vector<ElidedNode> elided{};
  std::vector<std::string> warnings{};
};

struct TableOptions {
  int width = 120;   ///< Columns of text to fit in.
  int max_rows = 0;  ///< 0: all.
};

struct PlanReport : ReportHeader {
  std::vector<StepInfo> steps{};
  std::int64_t arena_bytes = 0;    ///< Intermediate tensors, with storage reused.
  std::int64_t scratch_bytes = 0;  ///< The kernels' working memory.
  std::int64_t weight_bytes = 0;   ///< As stored in the model.

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;
  std::string to_csv() const;
};

struct StepTiming : StepInfo {
  std::int64_t number = 0;           ///< Calls in each repeat, after any growth.
  std::vector<double> samples_us{};  ///< The time of one call, for each repeat.
  double median_us = kNotMeasured;
  double first_us = kNotMeasured;  ///< The warm-up call.
  std::int64_t calls = 1;          ///< In one run: more than 1 inside a loop.
  std::string note{};
};

/// The result of `run_individual`, in execution order.
struct TimingReport : ReportHeader {
  std::vector<StepTiming> steps{};

  auto begin() const { return steps.begin(); }
  auto end() const { return steps.end(); }
  std::size_t size() const { return steps.size(); }
  const StepTiming& operator[](std::size_t index) const { return steps.at(index); }

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;
  std::string to_csv() const;
};

/// One kernel that a GPU ran for a step, as its driver reports it.
struct DeviceKernel {
  std::string name{};
  double us = kNotMeasured;
};

/// A step's time within one run: summed over a loop's trips, and without that of nested steps.
struct StepProfile : StepInfo {
  double median_us = kNotMeasured;
  std::array<double, 2> ci95_us{kNotMeasured, kNotMeasured};  ///< Bounds on the median.
  double first_us = kNotMeasured;                             ///< In the warm-up run.
  std::int64_t calls = 1;
  std::string note{};
  std::vector<DeviceKernel> device_kernels{};  ///< If asked for; from one further run.
};

/// The result of `profile`, in execution order.
struct Profile : ReportHeader {
  struct Run {
    int runs = 0;                       ///< Of each kind, plain and profiled.
    double plain_us = kNotMeasured;     ///< The median unobserved run.
    double profiled_us = kNotMeasured;  ///< The median observed run.
    double steps_us = kNotMeasured;     ///< The sum of the steps' medians.
    double timer_us = kNotMeasured;     ///< What reading the clock added to an observed run.
    double other_us = kNotMeasured;     ///< The rest of an observed run.
  };

  std::vector<StepProfile> steps{};
  Run run{};

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;
  std::string to_csv() const;
};

/// The result of `tune`.
struct TuningReport {
  struct Choice {
    std::string step{};  ///< An op and its shapes, which several steps may share.
    std::string default_kernel{};
    double default_us = kNotMeasured;
    std::string kernel{};
    double us = kNotMeasured;
  };

  std::vector<Choice> choices{};

  std::string to_table(const TableOptions& options = {}) const;
  std::string to_json() const;
  std::string to_csv() const;
};

}  // namespace opscope
