// Results go to standard output or a file; everything else goes to standard error.
#pragma once

#include <chrono>
#include <string>

#include "command.h"

namespace opscope::command {

enum class Format { kTable, kJson, kCsv };

Format format_of(const Arguments& arguments);
TableOptions table_options(const Arguments& arguments);

void print(const std::string& text);

/// To the file that -o names, if any.
void write_result(const Arguments& arguments, const std::string& text);

template <class Report>
void write_report(const Arguments& arguments, const Report& report) {
  const Format format = format_of(arguments);
  write_result(arguments, format == Format::kJson  ? report.to_json()
                          : format == Format::kCsv ? report.to_csv()
                                                   : report.to_table(table_options(arguments)));
}

void notice(const std::string& message);

/// A line on a terminal that appears once the work has gone on for a while, and is then erased.
class ProgressLine {
 public:
  explicit ProgressLine(std::string label) : label_(std::move(label)) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { erase(); }

  void update(std::int64_t done, std::int64_t total);
  void erase();

  Progress callback() {
    return [this](std::int64_t done, std::int64_t total) { update(done, total); };
  }

 private:
  std::string label_;
  std::chrono::steady_clock::time_point next_ =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
  bool shown_ = false;
};

}  // namespace opscope::command
