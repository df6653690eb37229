// Reports of a generation, which have phases in place of steps.
#pragma once

#include <type_traits>

#include "opscope/profile.h"

namespace opscope {

/// One list of all phases' steps, named as "decode:STEP", with the last phase's run.
template <class Report>
Report with_phases_joined(const Report& report) {
  if (report.phases.empty()) return report;
  Report joined = report.phases.back();
  joined.steps.clear();
  joined.phases.clear();
  for (const Report& phase : report.phases) {
    for (const auto& step : phase.steps)
      joined.steps.emplace_back(step).name.insert(0, phase.name + ":");
  }
  return joined;
}

/// Each phase's table, under the line that `title` gives for it.
template <class Report, class Title>
std::string phase_tables(const Report& report, const TableOptions& layout, const Title& title) {
  std::string text;
  for (const Report& phase : report.phases)
    text += (text.empty() ? "" : "\n") + title(phase) + "\n" + phase.to_table(layout);
  return text;
}

}  // namespace opscope
