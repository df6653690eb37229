// What the tables and CSV of plans, timings and profiles share.
#pragma once

#include <string>
#include <vector>

#include "opscope/reports.h"
#include "reports/table.h"

namespace opscope {

/// The shape, with the dtype and layout unless they are float32 and row-major.
std::string output_cell(const StepInfo& step);

/// "Conv+Add+Relu", or "MatMul+6" for a longer list.
std::string op_cell(const StepInfo& step);

std::string kernel_cell(const StepInfo& step);

/// As the flags that would set them.
std::string options_text(const RunOptions& options);

/// "ONNX Runtime 1.32.0 (optimization=basic)", or "opscope".
std::string runtime_text(const std::optional<RuntimeInfo>& runtime);

/// "cpu, 2 threads", after any other runtime.
std::string where_text(const std::optional<RuntimeInfo>& runtime, const std::string& device,
                       int threads);

/// "23 steps on cpu, 2 threads".
std::string heading(const ReportHeader& report, std::size_t rows, std::string_view noun = "step");

/// Memory, the nodes that are in no step, and warnings.
std::string footnotes(const ReportHeader& report, int width);

/// One step in a table of times.
struct TimedRow {
  const StepInfo* step;
  double us;      ///< Within one run.
  double spread;  ///< Half the width of its interval or range, as a share of its median.
  std::string note;
  Cells more{};  ///< For the caller's own columns.
};

double total_us(const std::vector<TimedRow>& rows);

/// `first` is the title of the column of names. The rows' notes follow the table.
std::string slowest_first(std::vector<TimedRow> rows, const TableOptions& options,
                          const std::string& first = "step", const Columns& more = {});

/// A CSV table with the columns that every step has, and then these; and a row of it.
Table steps_csv(const Columns& more);
Cells csv_row(const StepInfo& step, const Cells& more);

}  // namespace opscope
