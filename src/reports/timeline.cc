// Timelines, as Chrome's trace events.
#include "opscope/timeline.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "formats/json/text.h"
#include "opscope/profile.h"

namespace opscope {
namespace {

double whole_ns(double us) { return std::round(us * 1000) / 1000; }

std::string trace_of(const std::vector<Span>& spans) {
  OrderedJson events = OrderedJson::array();
  const auto name = [&](const char* what, std::size_t track, const std::string& text) {
    events.push_back(
        {{"ph", "M"}, {"name", what}, {"pid", 1}, {"tid", track}, {"args", {{"name", text}}}});
  };
  name("process_name", 1, "opscope");
  std::map<std::string, std::size_t> tracks;
  for (const Span& span : spans) {
    const auto [track, added] = tracks.try_emplace(span.track, tracks.size() + 1);
    if (added) name("thread_name", track->second, span.track);
    events.push_back({{"ph", "X"},
                      {"name", span.name},
                      {"cat", span.category},
                      {"pid", 1},
                      {"tid", track->second},
                      {"ts", span.start_us},
                      {"dur", span.duration_us}});
  }
  return format_json({{"displayTimeUnit", "ns"}, {"traceEvents", std::move(events)}});
}

}  // namespace

void Timeline::add(Span span) {
  const std::lock_guard lock(mutex_);
  spans_.push_back(std::move(span));
}

std::vector<Span> Timeline::spans() const {
  std::unique_lock lock(mutex_);
  std::vector<Span> sorted = spans_;
  lock.unlock();
  std::stable_sort(sorted.begin(), sorted.end(), [](const Span& a, const Span& b) {
    return std::pair(a.start_us, b.duration_us) < std::pair(b.start_us, a.duration_us);
  });
  const double origin_us = sorted.empty() ? 0 : sorted[0].start_us;
  for (Span& span : sorted) {
    span.start_us = whole_ns(span.start_us - origin_us);
    span.duration_us = whole_ns(span.duration_us);
  }
  return sorted;
}

std::string Timeline::to_trace() const { return trace_of(spans()); }
std::string Profile::to_trace() const { return trace_of(timeline); }

}  // namespace opscope
