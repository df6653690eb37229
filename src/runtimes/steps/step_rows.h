// Another runtime's kernels as the rows of a profile.
#pragma once

#include "debug/profiling/step_source.h"
#include "runtimes/source_model.h"
#include "runtimes/steps/mapping.h"

namespace opscope {

struct StepRows {
  std::vector<StepInfo> steps{};  ///< One for each kernel.
  std::vector<ElidedNode> elided{};
  std::vector<std::string> warnings{};
};

/// FLOPs and shapes are those of opscope's own plan for these inputs, and are missing without them.
StepRows describe_kernels(const SourceModel& model, const std::optional<TensorMap>& inputs,
                          const std::vector<ForeignKernel>& kernels,
                          const std::vector<Traced>& traced);

/// "cpu" for a provider that runs there, and else its name, as in "cuda".
std::string device_of(const std::string& provider);

std::vector<StepSource::Total> totals_of(const KernelLog::Run& run, std::size_t kernels);

/// Adds the timeline of this run, if any, and the time that no node accounts for.
void finish_profile(Profile& profile, const KernelLog::Run* run);

}  // namespace opscope
