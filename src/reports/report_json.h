#pragma once

#include "formats/json/io.h"

// Defines a report's to_json and from_json.
#define OPSCOPE_JSON_REPORT(Report, kind, required)                              \
  std::string Report::to_json() const { return write_report_json(kind, *this); } \
  Report Report::from_json(std::string_view text) {                              \
    return read_report_json<Report>(kind, required, text);                       \
  }

namespace opscope {

inline constexpr int kReportVersion = 1;

/// `kind` is "profile" or the like.
template <class Report>
std::string write_report_json(const std::string& kind, const Report& report) {
  JsonWriter writer{{{"format", "opscope-" + kind}, {"version", kReportVersion}}};
  fields(writer, const_cast<Report&>(report));
  return format_json(writer.object);
}

/// Throws unless this is a report of that kind, and has the list `required`.
void check_report_json(const JsonField& root, const std::string& kind, const char* required);

template <class Report>
Report read_report_json(const std::string& kind, const char* required, std::string_view text) {
  return guarded([&] {
    const Json json = parse_json(text);
    const JsonField root(json);
    check_report_json(root, kind, required);
    Report report;
    JsonReader::read(root, report);
    return report;
  });
}

}  // namespace opscope
