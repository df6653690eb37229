#include "terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "formats/extensions.h"
#include "reports/table.h"
#include "runtime/files.h"

namespace opscope::command {

void Output::declare(CommandLine& line, const std::vector<std::string>& more, const char* help,
                     const char* flag) {
  formats_.insert(formats_.end(), more.begin(), more.end());
  line.then([this] {
    format();
    std::string own = "txt json csv";
    if (std::ranges::count(formats_, "html") > 0) own += " html htm";
    if (std::ranges::count(formats_, "trace") > 0) own += " trace";
    check_extension(path, own, "this report");
  });
  declare_unchecked(line, help, flag);
}

void Output::declare_unchecked(CommandLine& line, const char* help, const char* flag) {
  line.output(flag, help, path);
  line.choice("--format", formats_, "By default, as the report's file name says",
              [this](int index) { chosen_ = formats_[index]; });
  line.number("--top", "Rows of a table; 0 for all (25 on a terminal)", top_, 0);
}

std::string Output::format() const {
  if (!chosen_.empty()) return chosen_;
  const std::string name = lower_case(path);
  for (const auto& [ending, form] : {std::pair{".trace.json", "trace"},
                                     {".trace", "trace"},
                                     {".html", "html"},
                                     {".htm", "html"},
                                     {".json", "json"},
                                     {".csv", "csv"}}) {
    if (!name.ends_with(ending)) continue;
    if (std::count(formats_.begin(), formats_.end(), form) > 0) return form;
    throw invalid("{}: this verb writes no {}; expected one of {}", path, form,
                  join(formats_, ", "));
  }
  return "table";
}

TableOptions Output::table_options() const {
  constexpr int kScreenful = 25;
  TableOptions options;
  winsize size{};
  const bool on_terminal = path.empty() && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0;
  if (const char* columns = std::getenv("COLUMNS")) {
    std::from_chars(columns, columns + std::strlen(columns), options.width);
  }
  if (on_terminal && size.ws_col > 0) options.width = size.ws_col;
  options.max_rows = top_ >= 0 ? top_ : on_terminal ? kScreenful : 0;
  return options;
}

void print(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw file_error("write", "standard output", errno);
  }
}

void Output::write(const std::string& text) const {
  path.empty() ? print(text) : write_file(path, text);
}

void Output::write_graph(const GraphView& view) const {
  write(format() == "html"     ? view.to_html()
        : format() == "netron" ? view.to_netron()
                               : view.to_model_explorer());
}

std::optional<Model> Output::model_to_show(const Setup& setup) const {
  if (setup.model.empty() && is_overlay()) throw invalid("--format {}: expected --model", format());
  if (setup.model.empty()) return std::nullopt;
  try {
    return setup.load_model();
  } catch (const Error& error) {
    if (is_overlay()) throw;
    notice(strf("warning: the page has no graph: {}", std::string(error.what())));
    return std::nullopt;
  }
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
