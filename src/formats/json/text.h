// JSON as people save it, and as strict parsers expect it.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace opscope {

using Json = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;

/// From UTF-8 or UTF-16, without any byte-order mark.
std::string to_utf8(std::string_view bytes);

/// Also accepts comments, trailing commas, and bare NaN and Infinity, which become strings. A
/// syntax error or a repeated key is an error with its line and column.
Json parse_utf8_json(std::string text);

/// The same for any text that to_utf8 takes.
Json parse_json(std::string_view bytes);

/// A line for each member down to `open_levels` deep, and deeper values each on one line. A number
/// that is not finite becomes null, and bytes that are not UTF-8 become U+FFFD.
std::string format_json(const OrderedJson& value, int open_levels = 2);

/// With U+FFFD for any bytes that are not UTF-8.
std::string valid_utf8(const std::string& text);

/// The text of a JSON object of strings; "" if there are none.
std::string json_object_of(const std::vector<std::pair<std::string, std::string>>& members);

}  // namespace opscope
