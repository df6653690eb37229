// The report of mix as a table, CSV and a page.
#include "opscope/mix.h"
#include "reports/data_text.h"
#include "reports/page.h"

namespace opscope {

std::string MixReport::to_table(const TableOptions& options) const {
  Table table({{"restored", false, 30},
               {"op", false, 10, 2},
               {"with", true, 0, 1},
               {"gain dB", true},
               {"SQNR dB", true},
               {"cost", true}});
  for (std::size_t i = 0, next = 0; i < restored.size(); i = next) {
    const Restored& first = restored[i];
    double cost = 0;
    for (; next < restored.size() && restored[next].group == first.group; ++next)
      cost += restored[next].cost_us;
    const bool is_on_curve = first.group >= 0 && first.group < std::ssize(curve);
    table.add_row({first.node, first.op, next - i > 1 ? strf("{} more", next - i - 1) : "",
                   first.reason == "overflow" ? "overflow" : decibels(first.gain_db),
                   is_on_curve ? decibels(curve[first.group].sqnr_db) : "", format_time(cost)});
  }
  const auto line = [&](const std::string& text) { return wrapped(text, options.width); };
  std::string text = describe_data(data, options.width) +
                     line(strf("With nothing restored: {} dB", decibels(low_sqnr_db))) + "\n";
  if (!restored.empty()) text += table.to_text(options.width, options.max_rows) + "\n";
  text += warning_lines(warnings, options.width);
  if (!reached) {
    return text + line(strf("{:g} dB is out of reach with any arithmetic in the low precision. The "
                            "table shows what is within it.",
                            min_sqnr_db));
  }
  text += line(strf("With {} restored: {} dB on {}, for a goal of {:g}",
                    count_of(restored.size(), "node"), decibels(sqnr_db), judge, min_sqnr_db));
  if (held_out_samples > 0) {
    text += line(strf("  {} dB on the search's samples, and {} dB on {} that it did not use",
                      decibels(search_sqnr_db), decibels(held_out_sqnr_db), held_out_samples));
  }
  text += line(strf("  {:.1f}% of the arithmetic stays in the low precision", 100 * low_share));
  text += line(strf("  A run takes {}: {} with nothing restored, and {} in float32",
                    format_time(mixed_us), format_time(low_us), format_time(original_us)));
  return output.empty() ? text : text + line("Wrote " + output);
}

std::string MixReport::to_csv() const {
  Table table(
      {{"node"}, {"op"}, {"reason"}, {"group", true}, {"gain_db", true}, {"cost_us", true}});
  for (const Restored& row : restored) {
    table.add_row({row.node, row.op, row.reason, std::to_string(row.group),
                   number_cell(row.gain_db), number_cell(row.cost_us)});
  }
  return table.to_csv();
}

std::string MixReport::to_html() const { return html_page("mix.js", to_json()); }

}  // namespace opscope
