// Plans, timings, tunings and timers as tables and as CSV.
#include <algorithm>
#include <cmath>
#include <map>

#include "opscope/timers.h"
#include "reports/phases.h"
#include "reports/step_text.h"
#include "runtime/text.h"

namespace opscope {

std::string BenchReport::to_table(const TableOptions& /*layout*/) const {
  const Statistics all = Statistics::of(samples_us);
  std::string rates;
  if (first_token_us && prefill_tokens_per_s) {
    rates = strf("Prefill    {:.1f} tokens/s; the first token comes {} after a prompt of {}\n",
                 *prefill_tokens_per_s, format_time(*first_token_us), prompt_tokens.value_or(0));
  }
  if (decode_tokens_per_s) rates += strf("Decode     {:.1f} tokens/s\n", *decode_tokens_per_s);
  return strf(
      "{}{} on {}\n\n{}Median     {} (95%: {} to {})\nFastest    {}\nSlowest    {}\n"
      "First run  {}{}\n",
      count_of(samples_us.size(), "run"),
      calls ? " of " + count_of(*calls, prompt_tokens ? "token" : "call") : "",
      where_text(runtime, device, threads), rates, format_time(median_us), format_time(ci95_us[0]),
      format_time(ci95_us[1]), format_time(all.min_us), format_time(all.max_us),
      format_time(first_us), runtime ? "" : ", with planning and packing");
}

std::string BenchReport::to_csv() const {
  Table table({{"run", true}, {"time_us", true}});
  for (std::size_t i = 0; i < samples_us.size(); ++i)
    table.add_row({std::to_string(i), number_cell(samples_us[i])});
  return table.to_csv();
}

std::string PlanReport::to_table(const TableOptions& layout) const {
  Table table({{"step", false, 34},
               {"op", false, 16},
               {"output", false, 0, 2},
               {"kernel"},
               {"device", false, 0, 1}});
  std::map<std::string, int> refusals;
  for (const StepInfo& step : steps) {
    table.add_row({step.name, op_cell(step), output_cell(step), kernel_cell(step), step.device});
    for (const std::string& reason : step.declined) ++refusals[reason];
  }
  std::string text = strf("{}\n\n{}\n", heading(*this, steps.size()),
                          table.to_text(layout.width, layout.max_rows));
  for (const auto& [reason, count] : refusals) {
    text += wrapped(strf("Declined for {}: {}", count_of(count, "step"), reason), layout.width);
  }
  return text + footnotes(*this, layout.width);
}

std::string PlanReport::to_csv() const {
  Table table = steps_csv({});
  for (const StepInfo& step : steps) table.add_row(csv_row(step, {}));
  return table.to_csv();
}

std::string TimingReport::to_table(const TableOptions& layout) const {
  if (!phases.empty())
    return phase_tables(*this, layout,
                        [](const TimingReport& phase) { return "== " + visible(phase.name); });
  std::vector<TimedRow> rows;
  for (const StepTiming& step : steps) {
    const auto [least, most] = std::minmax_element(step.samples_us.begin(), step.samples_us.end());
    rows.push_back({&step, step.median_us * static_cast<double>(step.calls),
                    step.samples_us.size() < 2 ? NAN : (*most - *least) / 2 / step.median_us,
                    step.note});
  }
  return strf("{}; medians of the repeats\n\n{}Sum of steps: {}\n{}", heading(*this, steps.size()),
              slowest_first(rows, layout), format_time(total_us(rows)),
              footnotes(*this, layout.width));
}

std::string TimingReport::to_csv() const {
  if (!phases.empty()) return with_phases_joined(*this).to_csv();
  Table table = steps_csv({{"calls", true},
                           {"number", true},
                           {"median_us", true},
                           {"first_us", true},
                           {"samples_us", true},
                           {"note"}});
  for (const StepTiming& step : steps) {
    table.add_row(csv_row(
        step, {std::to_string(step.calls), std::to_string(step.number), number_cell(step.median_us),
               number_cell(step.first_us), numbers_cell(step.samples_us), step.note}));
  }
  return table.to_csv();
}

std::string TuningReport::to_table(const TableOptions& options) const {
  Table table(
      {{"step", false, 30}, {"default", false, 0, 1}, {"time", true}, {"faster"}, {"time", true}});
  std::size_t changed = 0;
  for (const Choice& choice : choices) {
    const bool same = choice.kernel == choice.default_kernel;
    table.add_row({choice.step, choice.default_kernel, format_time(choice.default_us),
                   same ? "" : choice.kernel, same ? "" : format_time(choice.us)});
    changed += same ? 0 : 1;
  }
  if (choices.empty()) return "No step of this model has more than one kernel to choose from.\n";
  return strf("{}\nA faster kernel was found for {} of {}.\n",
              table.to_text(options.width, options.max_rows), changed, choices.size());
}

std::string TuningReport::to_csv() const {
  Table table({{"step"}, {"default_kernel"}, {"default_us", true}, {"kernel"}, {"us", true}});
  for (const Choice& choice : choices) {
    table.add_row({choice.step, choice.default_kernel, number_cell(choice.default_us),
                   choice.kernel, number_cell(choice.us)});
  }
  return table.to_csv();
}

std::string TimerReport::to_table(const TableOptions& options) const {
  Table table({{"timer", false, 20},
               {"calls", true},
               {"total", true},
               {"median", true},
               {"trimmed mean", true, 0, 2},
               {"deviation", true, 0, 1},
               {"min", true},
               {"max", true}});
  for (const TimerSummary& timer : timers) {
    table.add_row({timer.name, std::to_string(timer.calls), format_time(timer.total_us),
                   format_time(timer.median_us), format_time(timer.trimmed_mean_us),
                   format_time(std::sqrt(timer.trimmed_variance_us2)), format_time(timer.min_us),
                   format_time(timer.max_us)});
  }
  return table.to_text(options.width, options.max_rows);
}

std::string TimerReport::to_csv() const {
  Table table(joined(Columns{{"name"}, {"calls", true}, {"total_us", true}}, statistics_columns()));
  for (const TimerSummary& timer : timers) {
    table.add_row(
        joined(Cells{timer.name, std::to_string(timer.calls), number_cell(timer.total_us)},
               statistics_cells(timer)));
  }
  return table.to_csv();
}

}  // namespace opscope
