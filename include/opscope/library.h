#pragma once

#include <string_view>

namespace opscope {

/// The library's version, such as "0.1.0".
std::string_view version();

/// Sets what the library logs to standard error: "trace", "debug", "info", "warn" (the default),
/// "error" or "off".
void set_log_level(std::string_view level);

}  // namespace opscope
