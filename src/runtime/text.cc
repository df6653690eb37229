#include "runtime/text.h"

#include <algorithm>
#include <numeric>

namespace opscope {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string result;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) result += separator;
    result += parts[i];
  }
  return result;
}

std::string quoted_list(const std::vector<std::string>& names, std::size_t limit) {
  if (names.empty()) return "nothing";
  std::vector<std::string> shown;
  for (std::size_t i = 0; i < std::min(limit, names.size()); ++i) {
    shown.push_back("'" + names[i] + "'");
  }
  if (names.size() <= limit) return join(shown, ", ");
  return strf("{} and {} more", join(shown, ", "), names.size() - limit);
}

std::string did_you_mean(std::string_view name, const std::vector<std::string>& candidates) {
  constexpr std::size_t kLongestCompared = 200;
  if (name.size() > kLongestCompared) return "";
  const std::string wanted = lower_case(name);
  const std::string* best = nullptr;
  std::size_t best_distance = std::min<std::size_t>(name.size() / 2, 3) + 1;
  for (const std::string& candidate : candidates) {
    if (candidate.size() > name.size() + best_distance || candidate == name) continue;
    const std::size_t distance = edit_distance(wanted, lower_case(candidate));
    if (distance < best_distance) {
      best = &candidate;
      best_distance = distance;
    }
  }
  return best ? strf("; did you mean '{}'?", *best) : "";
}

std::string count_of(std::size_t count, std::string_view noun) {
  return strf("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  if (text.empty()) return parts;
  for (std::size_t end = text.find(separator); end != std::string_view::npos;
       end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

std::string underscored(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const bool plain = (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    if (plain || (!result.empty() && !result.ends_with('_'))) result += plain ? c : '_';
  }
  return result;
}

// Not fnmatch: tensor names often hold brackets and backslashes, which must stand for themselves.
bool glob_matches(std::string_view pattern, std::string_view text) {
  std::size_t p = 0;
  std::size_t t = 0;
  std::size_t star = std::string_view::npos;
  std::size_t resume = 0;
  while (t < text.size()) {
    if (p < pattern.size() && pattern[p] == '*') {
      star = p++;
      resume = t;
    } else if (p < pattern.size() && (pattern[p] == '?' || pattern[p] == text[t])) {
      ++p;
      ++t;
    } else if (star != std::string_view::npos) {
      p = star + 1;
      t = ++resume;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', p) == std::string_view::npos;
}

std::optional<std::string> through_star(const std::string& name, const std::string& from,
                                        const std::string& to) {
  const std::size_t star = from.find('*');
  const std::size_t place = to.find('*');
  if (star == std::string::npos || place == std::string::npos || name.size() + 1 < from.size() ||
      !name.starts_with(from.substr(0, star)) || !name.ends_with(from.substr(star + 1))) {
    return std::nullopt;
  }
  return std::string(to).replace(place, 1, name.substr(star, name.size() + 1 - from.size()));
}

}  // namespace opscope
