// Building messages, and taking text apart.
#pragma once

#include <fmt/core.h>

#include <charconv>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "opscope/tensor.h"

namespace opscope {

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (std::is_same_v<T, DType> || std::is_same_v<T, Shape> ||
                std::is_same_v<T, TensorType>) {
    return to_string(value);
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    return value.string();
  } else {
    return (value);
  }
}

/// fmt::format, which also takes dtypes, shapes, tensor types and paths. It ignores the locale.
template <class... Args>
std::string strf(std::string_view format, const Args&... args) {
  return [&](const auto&... parts) {
    return fmt::vformat(format, fmt::make_format_args(parts...));
  }(printable(args)...);
}

std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// "'a', 'b' and 12 more", or "nothing".
std::string quoted_list(const std::vector<std::string>& names, std::size_t limit = 8);

template <class Map>
std::vector<std::string> keys_of(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

/// "; did you mean 'x'?" if a candidate is close to `name`, else "".
std::string did_you_mean(std::string_view name, const std::vector<std::string>& candidates);

/// "1 node", "2 nodes".
std::string count_of(std::size_t count, std::string_view noun);

/// Empty unless all of the text is one number that a T holds. It ignores the locale.
template <class T>
std::optional<T> number_in(std::string_view text) {
  T number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::vector<std::string_view> split(std::string_view text, char separator);
std::string lower_case(std::string_view text);

/// ASCII letters and digits, with one underscore for each run of anything else but the first.
std::string underscored(std::string_view text);

/// Whether `text` matches `pattern`, in which * stands for any text and ? for any one byte.
bool glob_matches(std::string_view pattern, std::string_view text);

/// A name by the pattern `to`, whose star stands for what that of `from` does. Empty unless both
/// have one, and the name fits `from`.
std::optional<std::string> through_star(const std::string& name, const std::string& from,
                                        const std::string& to);

}  // namespace opscope
