#include "runtime/nearest.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <tuple>

#include "runtime/text.h"

namespace opscope {
namespace {

/// Exporters differ in their case and punctuation.
std::string letters_of(std::string_view name) {
  std::string letters = lower_case(name);
  std::erase_if(letters, [](unsigned char c) { return std::ispunct(c) != 0; });
  return letters;
}

}  // namespace

std::string nearest_names(std::string_view name, const std::vector<std::string>& candidates) {
  constexpr std::size_t kShown = 3;
  constexpr std::size_t kLongest = 200;
  if (std::string typo = did_you_mean(name, candidates); !typo.empty()) return typo;
  const std::string wanted = letters_of(name.substr(0, kLongest));
  std::set<std::tuple<std::size_t, std::size_t, std::string_view>> ranked;
  for (const std::string& candidate : candidates) {
    const std::string letters = letters_of(candidate);
    std::size_t missing = letters.find(wanted) == std::string::npos ? 1 : 0;
    for (std::size_t i = 0; i + 1 < wanted.size(); ++i)
      missing += letters.find(wanted.substr(i, 2)) == std::string::npos ? 1 : 0;
    if (2 * missing < wanted.size() + 2 && missing < wanted.size())
      ranked.emplace(missing, candidate.size(), candidate);
    if (ranked.size() > kShown) ranked.erase(std::prev(ranked.end()));
  }
  std::vector<std::string> names;
  names.reserve(ranked.size());
  for (const auto& entry : ranked) names.emplace_back(std::get<2>(entry));
  return names.empty()
             ? ""
             : strf("; the nearest {} {}", names.size() == 1 ? "is" : "are", quoted_list(names));
}

}  // namespace opscope
