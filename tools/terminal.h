// Results go to standard output or a file; everything else goes to standard error.
#pragma once

#include <chrono>
#include <string>
#include <utility>

#include "command.h"

namespace opscope::command {

void print(const std::string& text);

/// The options -o, --format and --top.
class Output {
 public:
  /// `more` are the formats that the verb has besides table, json and csv.
  void declare(CommandLine& line, const std::vector<std::string>& more = {},
               const char* help = "Write the result to a file", const char* flag = "-o,--output");

  /// For a verb whose -o is not, or not always, a report. It checks the file's extension itself.
  void declare_unchecked(CommandLine& line, const char* help, const char* flag = "-o,--output");

  /// As --format says, else as the file's extension does, else "table".
  std::string format() const;

  TableOptions table_options() const;

  /// To the file, if one is named.
  void write(const std::string& text) const;

  template <class Report>
  void write_report(const Report& report) const {
    const std::string form = format();
    if constexpr (requires { report.to_html(); }) {
      if (form == "html") return write(report.to_html());
    }
    if constexpr (requires { report.to_trace(); }) {
      if (form == "trace") return write(report.to_trace());
    }
    write(form == "json"  ? report.to_json()
          : form == "csv" ? report.to_csv()
                          : report.to_table(table_options()));
  }

  /// Whether the format draws the model's graph, or goes with it in a viewer.
  bool shows_graph() const { return format() == "html" || is_overlay(); }

  void write_graph(const GraphView& view) const;

  /// The same, with the graph of `setup`'s model where the format has one. A page goes without if
  /// there is no model, or only another runtime can load it.
  template <class Report>
  void write_report(const Report& report, const Setup& setup) const {
    const std::optional<Model> model = shows_graph() ? model_to_show(setup) : std::nullopt;
    model ? write_graph(GraphView(*model, report)) : write_report(report);
  }

  bool is_for_tvm() const { return format().starts_with("tvm-"); }
  void write_for_tvm(const DebugExecutor& here, const Profile& profile) const {
    write((format() == "tvm-json" ? tvm::to_json : tvm::to_csv)(here.model(), profile));
  }

  void write_for_tvm(RemoteExecutor& there, const Profile& profile) const {
    write(format() == "tvm-json" ? there.to_tvm_json(profile) : there.to_tvm_csv(profile));
  }

  std::string path;

 private:
  bool is_overlay() const { return format() == "model-explorer" || format() == "netron"; }
  std::optional<Model> model_to_show(const Setup& setup) const;

  std::vector<std::string> formats_{"table", "json", "csv"};
  std::string chosen_;
  int top_ = -1;  // Rows of a table: 0 for all, and -1 for a screenful on a terminal.
};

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

 private:
  std::string label_;
  std::chrono::steady_clock::time_point next_ =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
  bool shown_ = false;
};

/// Does some work on a model, with `progress` shown and the model's name in any error.
template <class Work>
auto with_progress(const std::string& model, const char* label, Progress& progress,
                   const Work& work) {
  ProgressLine line(label);
  progress = [&line](std::int64_t done, std::int64_t total) { line.update(done, total); };
  return within(model, work);
}

}  // namespace opscope::command
