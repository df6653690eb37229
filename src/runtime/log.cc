#include "runtime/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "opscope/library.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

// Private, and in no registry, so that the host program's own use of spdlog is unaffected.
spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("opscope", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("opscope: %l: %v");
    made.set_level(spdlog::level::warn);
    return made;
  }();
  return instance;
}

spdlog::level::level_enum spdlog_level(LogLevel level) {
  if (level == LogLevel::kDebug) return spdlog::level::debug;
  return level == LogLevel::kInfo ? spdlog::level::info : spdlog::level::warn;
}

}  // namespace

bool log_enabled(LogLevel level) { return logger().should_log(spdlog_level(level)); }

void log_message(LogLevel level, const std::string& message) {
  logger().log(spdlog_level(level), spdlog::string_view_t(message));
}

void set_log_level(std::string_view level) {
  const std::string name = lower_case(level);
  const auto parsed = spdlog::level::from_str(name);
  if (parsed == spdlog::level::off && name != "off") {
    throw invalid("unknown log level '{}'; expected trace, debug, info, warn, error or off", level);
  }
  logger().set_level(parsed);
}

std::string_view version() { return OPSCOPE_VERSION; }

}  // namespace opscope
