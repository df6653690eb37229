#pragma once

#include <string>

namespace opscope {

/// A page that needs no other file: a report's JSON, and the script in page/ that draws it.
std::string html_page(const std::string& script, const std::string& json);

}  // namespace opscope
