// Reports as tables and as CSV.
#include <algorithm>
#include <cmath>
#include <map>

#include "debug/table.h"
#include "opscope/reports.h"
#include "runtime/text.h"

namespace opscope {
namespace {

using Cells = std::vector<std::string>;
using Columns = std::vector<Table::Column>;

std::string type_of(const StepTensor& tensor) {
  return tensor.layout == "dynamic" ? strf("{}[...]", tensor.type.dtype) : to_string(tensor.type);
}

/// The shape, with the dtype and layout unless they are float32 and row-major.
std::string output_cell(const StepInfo& step) {
  const StepTensor& output = step.outputs.at(0);
  std::string text = type_of(output);
  if (output.type.dtype == DType::kFloat32) text.erase(0, text.find('['));
  if (output.layout == "channels-last") text += " nhwc";
  if (output.layout.starts_with("strides")) text += " strided";
  return text;
}

/// "Conv+Add+Relu", or "MatMul+6" for a longer list.
std::string op_cell(const StepInfo& step) {
  constexpr std::size_t kLongest = 16;
  if (step.ops.size() < 2 || step.ops[0] != step.op) return step.op;
  const std::string all = join(step.ops, "+");
  return all.size() <= kLongest ? all : strf("{}+{}", step.op, step.ops.size() - 1);
}

std::string kernel_cell(const StepInfo& step) {
  return step.kernel.substr(0, step.kernel.find('/'));
}

std::string bar(double share) {
  constexpr int kEighths = 80;
  static const Cells partial{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
  const auto filled = static_cast<int>(std::lround(std::clamp(share, 0.0, 1.0) * kEighths));
  std::string text;
  for (int i = 0; i < filled / 8; ++i) text += "█";
  return text + partial[filled % 8];
}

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

std::string heading(const ReportHeader& report, std::size_t steps) {
  return strf("{} on {}, {}", count_of(steps, "step"), report.device,
              count_of(report.threads, "thread"));
}

std::string footnotes(const ReportHeader& report) {
  std::map<std::string, int> counts;
  for (const ElidedNode& node : report.elided) ++counts[node.reason];
  Cells parts;
  for (const auto& [reason, count] : counts) parts.push_back(strf("{} {}", count, reason));
  std::string text = parts.empty() ? "" : strf("Nodes with no work: {}\n", join(parts, ", "));
  for (const std::string& warning : report.warnings) text += "Warning: " + visible(warning) + "\n";
  return text;
}

/// One step in a table of times.
struct TimedRow {
  const StepInfo* step;
  double us;      ///< Within one run.
  double spread;  ///< Half the width of its interval or range, as a share of its median.
  std::string note;
};

double total_us(const std::vector<TimedRow>& rows) {
  double total = 0;
  for (const TimedRow& row : rows) total += std::isnan(row.us) ? 0 : row.us;
  return total;
}

std::string slowest_first(std::vector<TimedRow> rows, const TableOptions& options) {
  const auto time_of = [](const TimedRow& row) { return std::isnan(row.us) ? -1 : row.us; };
  std::stable_sort(rows.begin(), rows.end(),
                   [&](const TimedRow& a, const TimedRow& b) { return time_of(a) > time_of(b); });
  const double total = total_us(rows);
  Table table({{"step", false, 34},
               {"op", false, 16},
               {"output", false, 0, 3},
               {"kernel", false, 14, 2},
               {"time", true},
               {"±", true, 0, 1},
               {"share", true},
               {"", false, 0, 4}});
  std::map<std::string, Cells> noted;
  for (const TimedRow& row : rows) {
    const StepInfo& step = *row.step;
    const bool timed = time_of(row) >= 0 && total > 0;
    table.add_row({step.name, op_cell(step), output_cell(step), kernel_cell(step),
                   format_time(row.us),
                   std::isfinite(row.spread) ? strf("{:.0f}%", 100 * row.spread) : "",
                   timed ? strf("{:.1f}%", 100 * row.us / total) : "",
                   timed ? bar(row.us / time_of(rows[0])) : ""});
    if (!row.note.empty()) noted[row.note].push_back(visible(step.name));
  }
  std::string text = table.to_text(options.width, options.max_rows) + "\n";
  for (const auto& [note, steps] : noted) text += strf("{}: {}\n", quoted_list(steps, 2), note);
  return text;
}

std::string number_cell(double value) { return std::isnan(value) ? "" : strf("{}", value); }

/// A row for each step: what every report has, then `columns` from `cells(step)`.
template <class Step, class MakeCells>
std::string steps_csv(const std::vector<Step>& steps, const Columns& columns,
                      const MakeCells& cells) {
  Columns all{{"name"},   {"op"},      {"kernel"}, {"device"},      {"nodes"},
              {"inputs"}, {"outputs"}, {"layout"}, {"flops", true}, {"bytes", true}};
  all.insert(all.end(), columns.begin(), columns.end());
  Table table(all);
  const auto types = [](const std::vector<StepTensor>& tensors) {
    Cells each(tensors.size());
    std::transform(tensors.begin(), tensors.end(), each.begin(), type_of);
    return join(each, " ");
  };
  for (const Step& step : steps) {
    Cells row{step.name,
              step.op,
              step.kernel,
              step.device,
              join(step.nodes, ";"),
              types(step.inputs),
              types(step.outputs),
              step.outputs.at(0).layout,
              std::to_string(step.flops),
              std::to_string(step.bytes)};
    for (std::string& cell : cells(step)) row.push_back(std::move(cell));
    table.add_row(std::move(row));
  }
  return table.to_csv();
}

}  // namespace

std::string PlanReport::to_table(const TableOptions& options) const {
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
  std::string text =
      strf("{}\n\n{}\nMemory: weights {}, arena {}, scratch {}\n", heading(*this, steps.size()),
           table.to_text(options.width, options.max_rows), format_bytes(weight_bytes),
           format_bytes(arena_bytes), format_bytes(scratch_bytes));
  for (const auto& [reason, count] : refusals)
    text += strf("Declined for {}: {}\n", count_of(count, "step"), reason);
  return text + footnotes(*this);
}

std::string PlanReport::to_csv() const {
  return steps_csv(steps, {}, [](const StepInfo&) { return Cells{}; });
}

std::string TimingReport::to_table(const TableOptions& options) const {
  std::vector<TimedRow> rows;
  for (const StepTiming& step : steps) {
    const auto [least, most] = std::minmax_element(step.samples_us.begin(), step.samples_us.end());
    rows.push_back({&step, step.median_us * static_cast<double>(step.calls),
                    step.samples_us.size() < 2 ? NAN : (*most - *least) / 2 / step.median_us,
                    step.note});
  }
  return strf("{}; medians of the repeats\n\n{}Sum of steps: {}\n{}", heading(*this, steps.size()),
              slowest_first(rows, options), format_time(total_us(rows)), footnotes(*this));
}

std::string TimingReport::to_csv() const {
  const Columns columns{{"calls", true},    {"number", true},     {"median_us", true},
                        {"first_us", true}, {"samples_us", true}, {"note"}};
  return steps_csv(steps, columns, [](const StepTiming& step) {
    Cells samples(step.samples_us.size());
    std::transform(step.samples_us.begin(), step.samples_us.end(), samples.begin(), number_cell);
    return Cells{std::to_string(step.calls),  std::to_string(step.number),
                 number_cell(step.median_us), number_cell(step.first_us),
                 join(samples, " "),          step.note};
  });
}

std::string Profile::to_table(const TableOptions& options) const {
  std::vector<TimedRow> rows;
  rows.reserve(steps.size());
  for (const StepProfile& step : steps) {
    rows.push_back({&step, step.median_us, (step.ci95_us[1] - step.ci95_us[0]) / 2 / step.median_us,
                    step.note});
  }
  return strf(
      "{}; medians of {}\n\n{}Plain run: {}\nProfiled run: {} = steps {} + timer {} + other {}\n{}",
      heading(*this, steps.size()), count_of(run.runs, "run"), slowest_first(rows, options),
      format_time(run.plain_us), format_time(run.profiled_us), format_time(run.steps_us),
      format_time(run.timer_us), format_time(run.other_us),
      footnotes(*this) + device_kernel_table(steps, options));
}

std::string Profile::to_csv() const {
  const Columns columns{{"calls", true},        {"median_us", true}, {"ci95_low_us", true},
                        {"ci95_high_us", true}, {"first_us", true},  {"note"}};
  return steps_csv(steps, columns, [](const StepProfile& step) {
    return Cells{std::to_string(step.calls),   number_cell(step.median_us),
                 number_cell(step.ci95_us[0]), number_cell(step.ci95_us[1]),
                 number_cell(step.first_us),   step.note};
  });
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

}  // namespace opscope
