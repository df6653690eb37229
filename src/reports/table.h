// Text for people and for spreadsheets.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "opscope/statistics.h"

namespace opscope {

class Table {
 public:
  struct Column {
    std::string title;
    bool right_aligned = false;
    int least_width = 0;  ///< If set, long cells may lose their start to fit the table in.
    int drop_order = 0;   ///< If set, it goes when it is empty or that is not enough; 1 goes first.
  };

  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}

  void add_row(std::vector<std::string> cells) { rows_.push_back(std::move(cells)); }

  /// Aligned, with `max_rows` rows at most unless that is 0.
  std::string to_text(int width, int max_rows = 0) const;

  /// RFC 4180. Text that a spreadsheet would take for a formula gets an apostrophe in front;
  /// right-aligned columns are numbers, and are left alone.
  std::string to_csv() const;

 private:
  std::vector<int> fit(int width, std::size_t rows) const;

  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

using Columns = std::vector<Table::Column>;
using Cells = std::vector<std::string>;

template <class T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// A line, broken at spaces to fit the width, with its continuations indented.
std::string wrapped(const std::string& line, int width);

std::string warning_lines(const std::vector<std::string>& warnings, int width);

/// Quoted if need be. Unless it is a number, a spreadsheet will not take it for a formula.
std::string csv_cell(std::string text, bool is_number, bool always_quoted = false);

// For CSV: in full, and empty for NaN.
std::string number_cell(double value);
std::string numbers_cell(const std::vector<double>& values);
Columns statistics_columns();
Cells statistics_cells(const Statistics& statistics);

/// With control characters as escapes, so that a name cannot break a line or drive a terminal.
std::string visible(const std::string& text);

std::string format_time(double us);            ///< "1.23 ms", or "-" for NaN.
std::string format_bytes(std::int64_t bytes);  ///< "44.6 MiB".

/// "1.23M", or with a gap "1.23 M", ready for a unit.
std::string format_amount(double value, const char* gap = "");

}  // namespace opscope
