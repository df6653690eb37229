// Every report, to and from JSON.
#include "formats/json/io.h"
#include "opscope/mix.h"
#include "opscope/profile.h"
#include "opscope/timers.h"
#include "runtime/layout.h"

namespace opscope {

/// Its type lies flat, and a dynamic one has no shape.
template <class Io>
void fields(Io& io, StepTensor& it) {
  FIELD(name);
  io("dtype", it.type.dtype);
  std::optional<Shape> shape;
  if (it.layout != "dynamic") shape = it.type.shape;
  io("shape", shape);
  if constexpr (std::is_same_v<Io, JsonReader>) it.type.shape = shape.value_or(Shape{});
  FIELD(layout);
  if_any(io, "stored", it.stored);
}

namespace {

constexpr int kReportVersion = 1;

/// Throws unless this is a report of that kind, and has the list `required`.
void check_report_json(const JsonField& root, const std::string& kind, const char* required) {
  const std::optional<JsonField> format = root.find("format");
  if (format && format->text() != "opscope-" + kind)
    throw format->expected(strf("\"opscope-{}\"", kind));
  const std::optional<JsonField> version = root.find("version");
  if (version && version->integer() != kReportVersion) {
    throw version->expected(strf("{}, which this opscope reads", kReportVersion));
  }
  root.at(required).elements();
}

void check_positions(const DiffReport& report) {
  for (const TensorDiff& row : report.tensors) {
    if (std::max(row.error.index, row.own ? row.own->index : -1) >= element_count(row.shape))
      throw invalid("tensor '{}': expected its error's index within {}", row.name, row.shape);
  }
  const auto check_row = [&](const char* key, const auto& finding) {
    if (finding && (finding->row < 0 || finding->row >= std::ssize(report.tensors)))
      throw invalid("{}.row: expected a position in 'tensors', found {}", key, finding->row);
  };
  check_row("first_divergence", report.first_divergence);
  check_row("amplifier", report.amplifier);
}

template <class Report>
std::string write_report_json(const std::string& kind, const Report& report) {
  JsonWriter writer{{{"format", "opscope-" + kind}, {"version", kReportVersion}}};
  fields(writer, const_cast<Report&>(report));
  return format_json(writer.object);
}

template <class Report>
Report read_report_json(const std::string& kind, const char* required, std::string_view text) {
  const Json json = parse_json(text);
  const JsonField root(json);
  check_report_json(root, kind, required);
  Report report;
  JsonReader::read(root, report);
  if constexpr (std::is_same_v<Report, DiffReport>) check_positions(report);
  return report;
}

}  // namespace

#define OPSCOPE_JSON_REPORT(Report, kind, required)                                 \
  std::string Report::to_json() const { return write_report_json(kind, *this); }    \
  Report Report::from_json(std::string_view text) {                                 \
    return guarded([&] { return read_report_json<Report>(kind, required, text); }); \
  }

OPSCOPE_JSON_REPORT(PlanReport, "plan", "steps")
OPSCOPE_JSON_REPORT(BenchReport, "bench", "samples_us")
OPSCOPE_JSON_REPORT(TimingReport, "timing", "steps")
OPSCOPE_JSON_REPORT(Profile, "profile", "steps")
OPSCOPE_JSON_REPORT(Comparison, "comparison", "steps")
OPSCOPE_JSON_REPORT(TimerReport, "timers", "timers")
OPSCOPE_JSON_REPORT(TuningReport, "tune", "choices")
OPSCOPE_JSON_REPORT(DiffReport, "diff", "tensors")
OPSCOPE_JSON_REPORT(SensitivityReport, "sensitivity", "tensors")
OPSCOPE_JSON_REPORT(CheckReport, "check", "tensors")
OPSCOPE_JSON_REPORT(MixReport, "mix", "restored")

}  // namespace opscope
