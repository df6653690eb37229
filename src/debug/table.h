// Text for people and for spreadsheets.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace opscope {

class Table {
 public:
  struct Column {
    std::string title;
    bool right_aligned = false;
    int least_width = 0;  ///< If set, long cells may lose their start to fit the table in.
    int drop_order = 0;   ///< If set, the column goes when that is not enough; 1 goes first.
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

/// With control characters as escapes, so that a name cannot break a line or drive a terminal.
std::string visible(const std::string& text);

std::string format_time(double us);            ///< "1.23 ms", or "-" for NaN.
std::string format_bytes(std::int64_t bytes);  ///< "44.6 MiB".

}  // namespace opscope
