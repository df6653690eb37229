#include "terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "debug/table.h"
#include "runtime/errors.h"
#include "runtime/files.h"

namespace opscope::command {

Format format_of(const Arguments& arguments) {
  const std::string name =
      arguments.format.empty()
          ? lower_case(std::filesystem::path(arguments.output).extension().string())
          : "." + arguments.format;
  return name == ".json" ? Format::kJson : name == ".csv" ? Format::kCsv : Format::kTable;
}

TableOptions table_options(const Arguments& arguments) {
  constexpr int kScreenful = 25;
  TableOptions options;
  winsize size{};
  const bool on_terminal = arguments.output.empty() && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0;
  if (const char* columns = std::getenv("COLUMNS")) {
    std::from_chars(columns, columns + std::strlen(columns), options.width);
  }
  if (on_terminal && size.ws_col > 0) options.width = size.ws_col;
  options.max_rows = arguments.top >= 0 ? arguments.top : on_terminal ? kScreenful : 0;
  return options;
}

void print(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw file_error("write", "standard output", errno);
  }
}

void write_result(const Arguments& arguments, const std::string& text) {
  arguments.output.empty() ? print(text) : write_file(arguments.output, text);
}

void notice(const std::string& message) {
  std::fputs(("opscope: " + visible(message) + "\n").c_str(), stderr);
}

void ProgressLine::update(std::int64_t done, std::int64_t total) {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_ || !isatty(STDERR_FILENO)) return;
  next_ = now + std::chrono::milliseconds(100);
  shown_ = true;
  std::fputs(strf("\r{} {}/{}\x1b[K", label_, done, total).c_str(), stderr);
}

void ProgressLine::erase() {
  if (shown_) std::fputs("\r\x1b[K", stderr);
  shown_ = false;
}

}  // namespace opscope::command
