#pragma once

#include <map>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "debug/profiling/memory_use.h"
#include "executor/executor_impl.h"
#include "opscope/reports.h"

namespace opscope {

/// An observer that gives each step it sees a row, in execution order. A step keeps its row over
/// runs and over a loop's trips, even if its shapes change.
class StepTable : public Observer {
 public:
  void begin(Runner& runner, const Plan& plan) override;
  void end(Runner& runner, const Plan& plan) override;
  void before(Runner& runner, const Plan& plan, int step) override { row_of(runner, plan, step); }

  const std::vector<StepInfo>& rows() const { return rows_; }

  /// Fills in the run's settings, and accounts for every node that is in no row.
  void describe(const GraphExecutor::Impl& executor, ReportHeader& header) const;

 protected:
  int row_of(const Runner& runner, const Plan& plan, int step) {
    int& row = (*running_.back())[step];
    if (row == kNone) row = find_row(runner, plan, step);
    return row;
  }

 private:
  int find_row(const Runner& runner, const Plan& plan, int step);
  void list_elided(const Program& program, std::vector<ElidedNode>& list) const;

  std::vector<StepInfo> rows_;
  MemoryTracker memory_;
  std::map<const ResolvedGraph*, std::vector<std::string>> modules_;
  std::unordered_map<std::uint64_t, std::vector<int>> rows_of_plan_;
  std::vector<std::vector<int>*> running_;
  std::map<std::tuple<const Runner*, int, std::string>, std::vector<int>> rows_by_name_;
  std::vector<std::uint64_t> last_plan_of_row_;
  std::map<std::string, std::vector<std::string>>
      fallbacks_;  // From a device to the CPU, by reason.
  std::unordered_map<const ResolvedNode*, const char*> fates_;  // Null for a node in a step.
};

/// The steps and memory for the executor's current inputs.
PlanReport describe_plan(GraphExecutor::Impl& executor);

}  // namespace opscope
