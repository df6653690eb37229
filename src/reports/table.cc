#include "reports/table.h"

#include <algorithm>
#include <cmath>

#include "runtime/text.h"

namespace opscope {
namespace {

constexpr int kGap = 2;

/// Where each UTF-8 character starts.
std::vector<std::size_t> characters(const std::string& text) {
  std::vector<std::size_t> starts;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if ((text[i] & 0xC0) != 0x80) starts.push_back(i);
  }
  return starts;
}

/// Exactly `width` characters. The end of a name says more than its start, so it is kept.
std::string fitted(const std::string& cell, int width, bool right_aligned) {
  const std::string text = visible(cell);
  const std::vector<std::size_t> starts = characters(text);
  const int spare = width - static_cast<int>(starts.size());
  if (spare >= 0)
    return right_aligned ? std::string(spare, ' ') + text : text + std::string(spare, ' ');
  return "…" + text.substr(starts[1 - spare]);
}

}  // namespace

std::string csv_cell(std::string text, bool is_number, bool always_quoted) {
  if (!is_number && text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
  if (!always_quoted && text.find_first_of("\",\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

std::vector<int> Table::fit(int width, std::size_t rows) const {
  std::vector<int> widths;
  std::vector<int> least;
  for (const Column& column : columns_) {
    std::size_t widest = 0;
    for (std::size_t row = 0; row < rows; ++row) {
      widest = std::max(widest, characters(visible(rows_[row][widths.size()])).size());
    }
    if (widest > 0 || column.drop_order == 0)
      widest = std::max(widest, characters(column.title).size());
    widths.push_back(static_cast<int>(widest));
    least.push_back(column.least_width > 0 ? std::min(column.least_width, widths.back())
                                           : widths.back());
  }
  const auto excess = [&](const std::vector<int>& sizes) {
    int total = -kGap - width;
    for (const int size : sizes) total += size > 0 ? size + kGap : 0;
    return total;
  };
  for (int turn = 1; turn <= std::ssize(columns_) && excess(least) > 0; ++turn) {
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      if (columns_[i].drop_order == turn) widths[i] = least[i] = 0;
    }
  }
  for (int over = excess(widths); over > 0; --over) {
    std::size_t loosest = 0;
    for (std::size_t i = 0; i < widths.size(); ++i) {
      if (widths[i] - least[i] > widths[loosest] - least[loosest]) loosest = i;
    }
    if (widths[loosest] > least[loosest]) --widths[loosest];
  }
  return widths;
}

std::string Table::to_text(int width, int max_rows) const {
  const std::size_t shown =
      max_rows > 0 ? std::min<std::size_t>(max_rows, rows_.size()) : rows_.size();
  const std::vector<int> widths = fit(width, shown);
  std::string text;
  for (std::size_t row = 0; row <= shown; ++row) {
    std::string line;
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      if (widths[i] == 0) continue;
      line += fitted(row == 0 ? columns_[i].title : rows_[row - 1][i], widths[i],
                     columns_[i].right_aligned);
      line.append(kGap, ' ');
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  if (shown < rows_.size()) text += strf("… and {} more\n", rows_.size() - shown);
  return text;
}

std::string Table::to_csv() const {
  std::string text;
  for (std::size_t row = 0; row <= rows_.size(); ++row) {
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      text += row == 0 ? csv_cell(columns_[i].title, false)
                       : csv_cell(rows_[row - 1][i], columns_[i].right_aligned);
      text += i + 1 < columns_.size() ? "," : "\r\n";
    }
  }
  return text;
}

std::string wrapped(const std::string& line, int width) {
  constexpr std::string_view kIndent = "    ";
  const auto room = static_cast<std::size_t>(std::max(width, 20));
  std::string text;
  for (std::string rest = visible(line);;) {
    const std::vector<std::size_t> starts = characters(rest);
    if (starts.size() <= room) return text + rest + "\n";
    std::size_t cut = rest.rfind(' ', starts[room]);
    if (cut == std::string::npos || cut <= kIndent.size()) cut = starts[room];
    text.append(rest, 0, cut).append("\n");
    rest.replace(0, cut + (rest[cut] == ' ' ? 1 : 0), kIndent);
  }
}

std::string warning_lines(const std::vector<std::string>& warnings, int width) {
  std::string text;
  for (const std::string& warning : warnings) text += wrapped("Warning: " + warning, width);
  return text;
}

std::string number_cell(double value) { return std::isnan(value) ? "" : strf("{}", value); }

std::string numbers_cell(const std::vector<double>& values) {
  Cells each(values.size());
  std::transform(values.begin(), values.end(), each.begin(), number_cell);
  return join(each, " ");
}

Columns statistics_columns() {
  Columns columns;
  for (const char* title :
       {"median_us", "ci95_low_us", "ci95_high_us", "mean_us", "min_us", "max_us", "variance_us2",
        "p90_us", "outliers", "trimmed_mean_us", "trimmed_variance_us2"}) {
    columns.push_back({title, true});
  }
  return columns;
}

Cells statistics_cells(const Statistics& s) {
  Cells cells;
  for (const double value :
       {s.median_us, s.ci95_us[0], s.ci95_us[1], s.mean_us, s.min_us, s.max_us, s.variance_us2,
        s.p90_us, static_cast<double>(s.outliers), s.trimmed_mean_us, s.trimmed_variance_us2}) {
    cells.push_back(number_cell(value));
  }
  return cells;
}

std::string visible(const std::string& text) {
  std::string result;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    result += c == '\n'                     ? "\\n"
              : code < 0x20 || code == 0x7F ? strf("\\x{:02x}", code)
                                            : std::string(1, c);
  }
  return result;
}

std::string format_time(double us) {
  if (std::isnan(us)) return "-";
  if (us < 0.9995) return strf("{:.0f} ns", us * 1000);
  const double scale = us < 999.5 ? 1 : us < 999'500 ? 1e3 : 1e6;
  const double value = us / scale;
  return strf("{:.{}f} {}", value,
              value < 9.995   ? 2
              : value < 99.95 ? 1
                              : 0,
              scale == 1     ? "us"
              : scale == 1e3 ? "ms"
                             : "s");
}

std::string format_amount(double value, const char* gap) {
  std::string_view prefixes = "kMGTP";
  std::string_view prefix;
  for (; std::abs(value) >= 999.5 && !prefixes.empty(); prefixes.remove_prefix(1)) {
    value /= 1000;
    prefix = prefixes.substr(0, 1);
  }
  return strf("{:.3g}{}{}", value, gap, prefix);
}

std::string format_bytes(std::int64_t bytes) {
  if (bytes < 1024) return strf("{} B", bytes);
  const int power = std::min(static_cast<int>(std::log2(static_cast<double>(bytes))) / 10, 3);
  return strf("{:.1f} {}iB", std::ldexp(static_cast<double>(bytes), -10 * power), "KMG"[power - 1]);
}

}  // namespace opscope
