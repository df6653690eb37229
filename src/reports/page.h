#pragma once

#include <string>

namespace opscope {

/// A page that needs no other file: a report's JSON, and the script in page/ that draws it. With
/// the JSON of a GraphView, it draws the graph too.
std::string html_page(const std::string& script, const std::string& json,
                      const std::string& graph = "");

}  // namespace opscope
