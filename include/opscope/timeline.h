#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "opscope/fields.h"

namespace opscope {

/// A stretch of time that something took.
struct Span {
  std::string name{};
  std::string category{};  ///< A step's op, "run" or "timer".
  std::string track{};     ///< The thread or device.
  double start_us = 0;
  double duration_us = 0;

  OPSCOPE_FIELDS(name, category, track, start_us, duration_us)
};

/// Collects spans from timers and executors, on any number of threads.
class Timeline {
 public:
  void add(Span span);

  /// In order of their start, which counts from the first one's. A span precedes those inside it.
  std::vector<Span> spans() const;

  /// Chrome's trace event JSON, which Perfetto opens.
  std::string to_trace() const;

 private:
  mutable std::mutex mutex_;
  std::vector<Span> spans_;
};

}  // namespace opscope
