#include "reports/step_text.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/text.h"

namespace opscope {
namespace {

std::string type_of(const StepTensor& tensor) {
  return tensor.layout == "dynamic" ? strf("{}[...]", tensor.type.dtype) : to_string(tensor.type);
}

std::string bar(double share) {
  constexpr int kEighths = 80;
  static const Cells partial{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
  const auto filled = static_cast<int>(std::lround(std::clamp(share, 0.0, 1.0) * kEighths));
  std::string text;
  for (int i = 0; i < filled / 8; ++i) text += "█";
  return text + partial[filled % 8];
}

/// "3 kernels" for a group's list of them that is too long for a cell.
std::string counted_if_long(const std::string& list, std::string_view noun) {
  constexpr std::size_t kLongest = 16;
  const std::size_t count = split(list, ',').size();
  return count > 1 && list.size() > kLongest ? count_of(count, noun) : list;
}

/// What the slowest composites take, each with its parts.
std::string composite_totals(const std::vector<TimedRow>& rows, int width) {
  constexpr std::size_t kMostNamed = 3;
  std::map<std::string, double> by_node;
  for (const TimedRow& row : rows) {
    if (!row.step->part_of.empty() && row.us > 0) by_node[row.step->part_of] += row.us;
  }
  std::multimap<double, std::string, std::greater<>> by_time;
  for (const auto& [node, us] : by_node) by_time.emplace(us, node);
  Cells named;
  for (const auto& [us, node] : by_time) {
    if (named.size() == kMostNamed) break;
    named.push_back(strf("'{}' {} ({:.1f}%)", node, format_time(us), 100 * us / total_us(rows)));
  }
  if (by_time.size() > kMostNamed) named.push_back(strf("{} more", by_time.size() - kMostNamed));
  return named.empty() ? "" : wrapped("With their parts: " + join(named, ", "), width);
}

}  // namespace

std::string output_cell(const StepInfo& step) {
  if (step.outputs.empty()) return "";
  const StepTensor& output = step.outputs[0];
  std::string text = type_of(output);
  if (output.type.dtype == DType::kFloat32) text.erase(0, text.find('['));
  if (output.type.dtype == DType::kFloat32 && !output.stored.empty())
    text += " in " + output.stored;
  if (output.layout == "channels-last") text += " nhwc";
  if (output.layout.starts_with("strides")) text += " strided";
  return text;
}

std::string op_cell(const StepInfo& step) {
  constexpr std::size_t kLongest = 16;
  if (step.ops.size() < 2 || step.ops[0] != step.op) return counted_if_long(step.op, "op");
  const std::string all = join(step.ops, "+");
  return all.size() <= kLongest ? all : strf("{}+{}", step.op, step.ops.size() - 1);
}

std::string kernel_cell(const StepInfo& step) {
  return counted_if_long(step.kernel.substr(0, step.kernel.find('/')), "kernel");
}

std::string options_text(const RunOptions& options) {
  Cells flags;
  if (options.kernels == "reference") flags.emplace_back("--kernels reference");
  if (!options.emulate.empty()) flags.push_back("--emulate " + options.emulate);
  if (!options.fuse && flags.empty()) flags.emplace_back("--no-fuse");  // Those two imply it.
  for (const std::string& name : options.disabled_fusions)
    flags.push_back("--disable-fusion " + name);
  if (options.precision != "fp32") flags.push_back("--precision " + options.precision);
  if (!options.tuning.empty()) flags.push_back("--tuning " + options.tuning);
  if (!options.max_isa.empty()) flags.push_back("--max-isa " + options.max_isa);
  return flags.empty() ? "the defaults" : join(flags, " ");
}

std::string runtime_text(const std::optional<RuntimeInfo>& runtime) {
  if (!runtime) return "opscope";
  Cells options;
  for (const auto& [key, value] : runtime->options) options.push_back(strf("{}={}", key, value));
  return runtime->name + (runtime->version.empty() ? "" : " " + runtime->version) +
         (options.empty() ? "" : strf(" ({})", join(options, ", ")));
}

std::string where_text(const std::optional<RuntimeInfo>& runtime, const std::string& device,
                       int threads) {
  return visible((runtime ? runtime_text(runtime) + ", " : "") + device) +
         (threads > 0 ? ", " + count_of(threads, "thread") : "");
}

std::string heading(const ReportHeader& report, std::size_t rows, std::string_view noun) {
  return strf("{} on {}", count_of(rows, noun),
              where_text(report.runtime, report.device, report.threads));
}

std::string footnotes(const ReportHeader& report, int width) {
  constexpr std::size_t kMostNamed = 3;
  const MemoryUse& memory = report.memory;
  std::string text =
      report.runtime
          ? ""
          : wrapped(
                strf("Memory: weights {}, arena {}, scratch {}", format_bytes(memory.weight_bytes),
                     format_bytes(memory.arena_bytes), format_bytes(memory.scratch_bytes)),
                width);
  Cells alive;
  for (const MemoryUse::Live& tensor : memory.peak_tensors) {
    if (alive.size() < kMostNamed)
      alive.push_back(strf("'{}' {}", tensor.name, format_bytes(tensor.bytes)));
  }
  if (memory.peak_tensors.size() > kMostNamed)
    alive.push_back(strf("{} more", memory.peak_tensors.size() - kMostNamed));
  if (!alive.empty()) {
    text += wrapped(strf("Peak: {} at '{}', with {}", format_bytes(memory.peak_bytes),
                         memory.peak_step, join(alive, ", ")),
                    width);
  }
  std::map<std::string, int> counts;
  for (const ElidedNode& node : report.elided) ++counts[node.reason];
  Cells parts;
  for (const auto& [reason, count] : counts) parts.push_back(strf("{} {}", count, reason));
  if (!parts.empty()) text += wrapped("Nodes with no work: " + join(parts, ", "), width);
  return text + warning_lines(report.warnings, width);
}

double total_us(const std::vector<TimedRow>& rows) {
  double total = 0;
  for (const TimedRow& row : rows) total += std::isnan(row.us) ? 0 : row.us;
  return total;
}

std::string slowest_first(std::vector<TimedRow> rows, const TableOptions& options,
                          const std::string& first, const Columns& more) {
  const auto time_of = [](const TimedRow& row) { return std::isnan(row.us) ? -1 : row.us; };
  std::stable_sort(rows.begin(), rows.end(),
                   [&](const TimedRow& a, const TimedRow& b) { return time_of(a) > time_of(b); });
  const double total = total_us(rows);
  const bool shapes = std::any_of(rows.begin(), rows.end(),
                                  [](const TimedRow& row) { return !row.step->outputs.empty(); });
  const bool ops = first != "op";
  Columns columns{{first, false, 34},
                  {ops ? "op" : "", false, 16},
                  {shapes ? "output" : "", false, 0, 4},
                  {"kernel", false, 14, 1},
                  {"time", true},
                  {"±", true, 0, 3}};
  columns.insert(columns.end(), more.begin(), more.end());
  columns.insert(columns.end(), {{"share", true}, {"", false, 0, 5}});
  Table table(columns);
  std::map<std::string, Cells> noted;
  for (const TimedRow& row : rows) {
    const StepInfo& step = *row.step;
    const bool timed = time_of(row) >= 0 && total > 0;
    Cells cells{
        step.name,           ops ? op_cell(step) : "",
        output_cell(step),   kernel_cell(step),
        format_time(row.us), std::isfinite(row.spread) ? strf("{:.0f}%", 100 * row.spread) : ""};
    cells.insert(cells.end(), row.more.begin(), row.more.end());
    cells.push_back(timed ? strf("{:.1f}%", 100 * row.us / total) : "");
    cells.push_back(timed ? bar(row.us / time_of(rows[0])) : "");
    table.add_row(std::move(cells));
    if (!row.note.empty()) noted[row.note].push_back(step.name);
  }
  std::string text =
      table.to_text(options.width, options.max_rows) + "\n" + composite_totals(rows, options.width);
  for (const auto& [note, steps] : noted)
    text += wrapped(strf("{}: {}", quoted_list(steps, 2), note), options.width);
  return text;
}

Table steps_csv(const Columns& more) {
  Columns all{{"name"},   {"op"},          {"kernel"},      {"device"},
              {"nodes"},  {"module"},      {"inputs"},      {"outputs"},
              {"layout"}, {"flops", true}, {"bytes", true}, {"live_bytes", true}};
  all.insert(all.end(), more.begin(), more.end());
  return Table(all);
}

Cells csv_row(const StepInfo& step, const Cells& more) {
  const auto types = [](const std::vector<StepTensor>& tensors) {
    Cells each(tensors.size());
    std::transform(tensors.begin(), tensors.end(), each.begin(), type_of);
    return join(each, " ");
  };
  Cells row{step.name,
            step.op,
            step.kernel,
            step.device,
            join(step.nodes, ";"),
            step.module,
            types(step.inputs),
            types(step.outputs),
            step.outputs.empty() ? "" : step.outputs[0].layout,
            std::to_string(step.flops),
            std::to_string(step.bytes),
            std::to_string(step.live_bytes)};
  row.insert(row.end(), more.begin(), more.end());
  return row;
}

}  // namespace opscope
