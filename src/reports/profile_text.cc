// Profiles and comparisons as tables, CSV and pages.
#include <algorithm>
#include <cmath>
#include <set>

#include "opscope/profile.h"
#include "reports/page.h"
#include "reports/phases.h"
#include "reports/step_text.h"
#include "runtime/text.h"

namespace opscope {
namespace {

std::string device_kernel_table(const std::vector<StepProfile>& steps,
                                const TableOptions& options) {
  std::vector<std::pair<const StepProfile*, const DeviceKernel*>> launches;
  for (const StepProfile& step : steps) {
    for (const DeviceKernel& kernel : step.device_kernels) launches.emplace_back(&step, &kernel);
  }
  std::stable_sort(launches.begin(), launches.end(),
                   [](const auto& a, const auto& b) { return a.second->us > b.second->us; });
  Table table({{"step", false, 24}, {"time", true}, {"GPU kernel", false, 24}});
  for (const auto& [step, kernel] : launches) {
    table.add_row(
        {step->name, format_time(kernel->us), kernel->name.substr(0, kernel->name.rfind('('))});
  }
  return launches.empty() ? "" : "\n" + table.to_text(options.width, options.max_rows);
}

std::set<std::string> metric_names(const Profile& profile) {
  std::set<std::string> names;
  for (const StepProfile& step : profile.steps) {
    for (const auto& entry : step.metrics) names.insert(entry.first);
  }
  return names;
}

double metric_of(const StepProfile& step, const std::string& name) {
  const auto found = step.metrics.find(name);
  return found == step.metrics.end() ? kNotMeasured : found->second;
}

/// The steps for which `amount` is positive, the largest first.
template <class Amount>
std::vector<const StepProfile*> largest(const Profile& profile, std::size_t most,
                                        const Amount& amount) {
  std::vector<const StepProfile*> steps;
  for (const StepProfile& step : profile.steps) {
    if (amount(step) > 0) steps.push_back(&step);
  }
  std::stable_sort(steps.begin(), steps.end(),
                   [&](auto* a, auto* b) { return amount(*a) > amount(*b); });
  steps.resize(std::min(most, steps.size()));
  return steps;
}

std::string metric_table(const Profile& profile, const TableOptions& options) {
  Cells names;
  Cells missing;
  for (const std::string& name : metric_names(profile)) {
    const bool counted =
        std::any_of(profile.steps.begin(), profile.steps.end(),
                    [&](const auto& step) { return !std::isnan(metric_of(step, name)); });
    (counted ? names : missing).push_back(name);
  }
  std::string note =
      missing.empty() ? "" : wrapped(join(missing, ", ") + ": unavailable", options.width);
  if (names.empty()) return note;
  Columns columns{{"step", false, 20}};
  for (const std::string& name : names) columns.push_back({name, true});
  Table table(columns);
  for (const StepProfile* step :
       largest(profile, SIZE_MAX, [](const auto& each) { return each.median_us; })) {
    Cells row{step->name};
    for (const std::string& name : names) {
      row.push_back(std::isnan(metric_of(*step, name)) ? "unavailable"
                                                       : format_amount(metric_of(*step, name)));
    }
    table.add_row(std::move(row));
  }
  return "\n" + table.to_text(options.width, options.max_rows) + note;
}

/// "compute 87%": which ceiling holds it back, and how near it comes.
std::string limit_cell(const StepProfile& step) {
  if (step.bound.empty()) return "";
  return strf("{} {:3.0f}%", step.bound, 100 * (1 - step.winnable_us / step.median_us));
}

/// "CPU bf16".
std::string where_cell(const StepProfile& step) {
  return step.provider.substr(0, step.provider.find("ExecutionProvider")) + " " + step.precision;
}

/// Steps of one op, on one kernel and under one ceiling, count together.
std::string most_to_win(const Profile& profile, int width) {
  constexpr std::size_t kMostShown = 3;
  struct Kind {
    const StepProfile* largest = nullptr;
    std::size_t count = 0;
    double winnable_us = 0;
  };
  std::vector<Kind> kinds;
  std::map<std::array<std::string, 3>, std::size_t> places;
  for (const StepProfile* step :
       largest(profile, SIZE_MAX, [](const auto& each) { return each.winnable_us; })) {
    const std::string& what = profile.grouped_by.empty() ? step->op : step->name;
    const auto [place, added] =
        places.try_emplace({what, kernel_cell(*step), step->bound}, kinds.size());
    if (added) kinds.push_back({step});
    ++kinds[place->second].count;
    kinds[place->second].winnable_us += step->winnable_us;
  }
  std::stable_sort(kinds.begin(), kinds.end(),
                   [](const Kind& a, const Kind& b) { return a.winnable_us > b.winnable_us; });
  kinds.resize(std::min(kMostShown, kinds.size()));
  std::string text;
  for (const auto& [step, count, winnable_us] : kinds) {
    std::string line =
        strf("  {} in {}'{}': ", format_time(winnable_us),
             count > 1 ? strf("{} {} steps, most in ", count, step->op) : "", step->name);
    line += step->kernel == "reference"
                ? "on its slow reference kernel"
                : strf("{}-bound, {}FLOP/s and {}B/s on {}", step->bound,
                       format_amount(step->flops_per_s, " "), format_amount(step->bytes_per_s, " "),
                       kernel_cell(*step));
    if (!step->declined.empty()) line += strf(" ({})", join(step->declined, "; "));
    text += wrapped(line, width);
  }
  for (const Ceiling& ceiling : profile.ceilings) {
    if (ceiling.bandwidths.empty()) continue;
    std::string narrow;
    for (const auto& [precision, peak] : ceiling.flops_per_s_in)
      narrow += strf(", {}OP/s in {}", format_amount(peak, " "), precision);
    text += wrapped(strf("  Ceilings on {}: {}FLOP/s{}; {}B/s within {}, {}B/s within {}",
                         ceiling.device, format_amount(ceiling.flops_per_s, " "), narrow,
                         format_amount(ceiling.bandwidths.front().bytes_per_s, " "),
                         format_bytes(ceiling.bandwidths.front().working_set_bytes),
                         format_amount(ceiling.bandwidths.back().bytes_per_s, " "),
                         format_bytes(ceiling.bandwidths.back().working_set_bytes)),
                    width);
  }
  return text.empty() ? "" : "Most time to win:\n" + text + "\n";
}

std::string signed_time(double us) { return (us < 0 ? "-" : "+") + format_time(std::abs(us)); }

/// How much of another runtime's time could be given to nodes.
std::string traced_line(const Profile& profile) {
  double copies_us = 0;
  for (const StepProfile& step : profile.steps)
    copies_us += step.op == "Copy" && step.nodes.empty() ? step.median_us : 0;
  const double rest_us = profile.run.steps_us - copies_us;
  return strf("Traced:       {:.1f}% of the steps' time{}",
              rest_us > 0 ? 100 * (1 - profile.run.unmapped_us.value_or(0) / rest_us) : 100,
              copies_us > 0 ? strf(", but for {} in layout changes", format_time(copies_us)) : "");
}

std::string totals(const Profile& profile, int width) {
  const Profile::Run& run = profile.run;
  std::string first = strf("First run:    {}", format_time(run.first_us));
  for (const StepProfile* step :
       largest(profile, 1, [](const auto& each) { return each.first_us - 2 * each.median_us; })) {
    first += strf(", with {} in '{}'", format_time(step->first_us), step->name);
  }
  const Machine& machine = profile.machine;
  // Another runtime's profiler does not say what its own timer costs.
  const std::string timer = profile.runtime ? "" : "timer " + format_time(run.timer_us);
  const std::string profiled =
      run.other_us > 0 ? strf("Profiled run: {} = steps {}{} + other {}",
                              format_time(run.profiled_us), format_time(run.steps_us),
                              timer.empty() ? "" : " + " + timer, format_time(run.other_us))
                       : strf("Profiled run: {}; steps {}{}, which is all of it within the noise",
                              format_time(run.profiled_us), format_time(run.steps_us),
                              timer.empty() ? "" : " and " + timer);
  std::string text = run.unmapped_us ? wrapped(traced_line(profile), width) : "";
  if (profile.runtime && machine.cpu.empty()) return text + wrapped(profiled, width);  // Imported.
  for (const std::string& line :
       {strf("Plain run:    {} (95%: {} to {})", format_time(run.plain_us),
             format_time(run.plain_ci95_us[0]), format_time(run.plain_ci95_us[1])),
        profiled,
        strf("Observing:    {} a run (95%: {} to {})", signed_time(run.observer_us),
             signed_time(run.observer_ci95_us[0]), signed_time(run.observer_ci95_us[1])),
        first,
        strf("Machine:      {}, {}{}{}; opscope {}", machine.cpu, machine.simd,
             machine.accelerator.empty() ? "" : "; ", machine.accelerator, machine.opscope)}) {
    text += wrapped(line, width);
  }
  Cells settings;
  if (profile.options) settings.push_back(options_text(*profile.options));
  if (profile.seed) settings.push_back(strf("inputs from seed {}", *profile.seed));
  if (machine.flush_to_zero)
    settings.push_back(strf("flush-to-zero {}", *machine.flush_to_zero ? "on" : "off"));
  return settings.empty() ? text : text + wrapped("Options:      " + join(settings, "; "), width);
}

std::string phase_title(const Profile& phase) {
  std::string text =
      strf("== {}: {:.1f} tokens/s", visible(phase.name), phase.tokens_per_s.value_or(NAN));
  if (phase.tokens.empty()) return text;
  const auto [first, last] = std::pair(phase.tokens.front().context, phase.tokens.back().context);
  return text + strf(", at contexts of {} to {}; a run is one token", first, last);
}

std::string percent_change(double ratio) {
  return std::isfinite(ratio) ? strf("{:+.1f}%", 100 * (ratio - 1)) : "";
}

std::string interval_cell(const Change& change) {
  const auto [low, high] = change.ratio_ci95;
  return std::isfinite(low + high) ? percent_change(low) + " to " + percent_change(high) : "";
}

}  // namespace

std::string Profile::to_table(const TableOptions& layout) const {
  if (!phases.empty()) return phase_tables(*this, layout, phase_title);
  const bool groups = !grouped_by.empty();
  std::vector<TimedRow> rows;
  rows.reserve(steps.size());
  for (const StepProfile& step : steps) {
    rows.push_back({&step,
                    step.median_us,
                    (step.ci95_us[1] - step.ci95_us[0]) / 2 / step.median_us,
                    step.note,
                    {groups ? std::to_string(step.calls) : "", runtime ? where_cell(step) : "",
                     limit_cell(step)}});
  }
  const std::string noise = std::isfinite(run.noise) ? strf(", ±{:.1f}%", 100 * run.noise) : "";
  return strf("{}; medians of {}{}\n\n", heading(*this, steps.size(), groups ? "group" : "step"),
              count_of(run.runs, "run"), noise) +
         slowest_first(rows, layout, groups ? grouped_by : "step",
                       {{groups ? "calls" : "", true},
                        {runtime ? "runs as" : ""},
                        {"of ceiling", true, 0, 2}}) +
         most_to_win(*this, layout.width) + totals(*this, layout.width) +
         footnotes(*this, layout.width) + metric_table(*this, layout) +
         device_kernel_table(steps, layout);
}

std::string Profile::to_csv() const {
  if (!phases.empty()) return with_phases_joined(*this).to_csv();
  const std::set<std::string> metrics = metric_names(*this);
  Columns columns = joined(statistics_columns(), {{"calls", true},
                                                  {"first_us", true},
                                                  {"flops_per_s", true},
                                                  {"bytes_per_s", true},
                                                  {"bound"},
                                                  {"winnable_us", true},
                                                  {"note"},
                                                  {"samples_us", true}});
  if (runtime) columns.insert(columns.end(), {{"provider"}, {"precision"}});
  for (const std::string& metric : metrics) columns.push_back({metric, true});
  Table table = steps_csv(columns);
  for (const StepProfile& step : steps) {
    Cells cells = joined(statistics_cells(step),
                         {std::to_string(step.calls), number_cell(step.first_us),
                          number_cell(step.flops_per_s), number_cell(step.bytes_per_s), step.bound,
                          number_cell(step.winnable_us), step.note, numbers_cell(step.samples_us)});
    if (runtime) cells.insert(cells.end(), {step.provider, step.precision});
    for (const std::string& metric : metrics) cells.push_back(number_cell(metric_of(step, metric)));
    table.add_row(csv_row(step, cells));
  }
  return table.to_csv();
}

std::string Profile::to_html() const { return html_page("profile.js", to_json()); }

std::string Comparison::to_table(const TableOptions& options) const {
  Table table({{"step", false, 30},
               {"op", false, 0, 3},
               {"verdict"},
               {"before", true},
               {"after", true},
               {"change", true},
               {"95% interval", true, 0, 2},
               {"note", false, 20, 1}});
  std::map<std::string, int> counts;
  for (const Change& step : steps) {
    ++counts[step.verdict];
    table.add_row({step.name, step.op, step.verdict, format_time(step.before_us),
                   format_time(step.after_us), percent_change(step.ratio), interval_cell(step),
                   step.note});
  }
  Cells tally;
  for (const char* verdict : {"slower", "faster", "added", "removed", "same"}) {
    if (counts[verdict] > 0) tally.push_back(strf("{} {}", counts[verdict], verdict));
  }
  const std::string interval =
      interval_cell(run).empty() ? "" : strf(" (95%: {})", interval_cell(run));
  return table.to_text(options.width, options.max_rows) + "\n" +
         wrapped(strf("Steps: {}, at a threshold of {:g}%{}", join(tally, ", "), 100 * threshold,
                      runs > 0 ? strf(", from {} runs of each by turns", runs) : ""),
                 options.width) +
         wrapped(strf("Run:   {}, {} to {}, {}{}", run.verdict, format_time(run.before_us),
                      format_time(run.after_us), percent_change(run.ratio), interval),
                 options.width) +
         warning_lines(warnings, options.width);
}

std::string Comparison::to_csv() const {
  Table table({{"name"},
               {"op"},
               {"verdict"},
               {"before_us", true},
               {"after_us", true},
               {"ratio", true},
               {"ratio_low", true},
               {"ratio_high", true},
               {"note"}});
  for (const Change& step : steps) {
    table.add_row({step.name, step.op, step.verdict, number_cell(step.before_us),
                   number_cell(step.after_us), number_cell(step.ratio),
                   number_cell(step.ratio_ci95[0]), number_cell(step.ratio_ci95[1]), step.note});
  }
  return table.to_csv();
}

}  // namespace opscope
