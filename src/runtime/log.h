#pragma once

#include <string>
#include <string_view>

#include "runtime/text.h"

namespace opscope {

enum class LogLevel { kDebug, kInfo, kWarn };

bool log_enabled(LogLevel level);
void log_message(LogLevel level, const std::string& message);

template <class... Args>
void log_at(LogLevel level, std::string_view format, const Args&... args) {
  if (log_enabled(level)) log_message(level, strf(format, args...));
}

}  // namespace opscope
