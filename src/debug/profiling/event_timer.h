#pragma once

#include <functional>
#include <map>
#include <tuple>

#include "executor/runner.h"

namespace opscope {

/// Times a device's steps with a bounded pool of events. Kernels are recorded together with their
/// events, so that the host's cost of launching them is no part of a time.
class EventTimer {
 public:
  /// Runs steps [first, end) of the active plan once, and gives each one's microseconds to `take`.
  void time_each(Runner& runner, int first, int end, RunContext& context,
                 const std::function<void(int step, double us)>& take);

  /// The microseconds of `number` calls of one step, whose first output goes to `output` if given.
  double time_calls(Runner& runner, int step, int64_t number, RunContext& context, void* output);

 private:
  void run_marked(Runner& runner, int first, int last, int64_t count,
                  const std::function<void()>& queue);

  std::map<std::tuple<std::uint64_t, int, int, int64_t>, Recording> recordings_;
};

}  // namespace opscope
