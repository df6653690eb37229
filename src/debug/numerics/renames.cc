#include "debug/numerics/renames.h"

#include <algorithm>

#include "runtime/errors.h"

namespace opscope {
namespace {

/// The nearest of the names, or else the first few.
std::string what_there_is(const std::string& name, const std::set<std::string>& names) {
  const std::vector<std::string> list(names.begin(), names.end());
  const std::string hint = did_you_mean(name, list);
  return hint.empty() ? "; it has " + quoted_list(list, 3) : hint;
}

void check_rename(const std::string& from, const std::string& to, const std::set<std::string>& ours,
                  const std::set<std::string>& theirs) {
  std::vector<std::string> results;
  if (ours.contains(from)) {
    results.push_back(to);
  } else if (from.find('*') != std::string::npos) {
    if (to.find('*') == std::string::npos) throw invalid("expected a * on both sides");
    for (const std::string& name : ours) {
      if (std::optional<std::string> result = through_star(name, from, to))
        results.push_back(std::move(*result));
    }
  }
  if (results.empty())
    throw invalid("the model has no tensor '{}'{}", from, what_there_is(from, ours));
  if (std::none_of(results.begin(), results.end(),
                   [&](const std::string& name) { return theirs.contains(name); })) {
    throw invalid("the reference has no tensor {}{}", quoted_list(results, 2),
                  what_there_is(results[0], theirs));
  }
}

}  // namespace

std::string renamed(const std::string& name, const DiffOptions& options) {
  if (const auto exact = options.renames.find(name); exact != options.renames.end())
    return exact->second;
  // Backwards, so that "enc/*" is tried before "*".
  for (auto rule = options.renames.rbegin(); rule != options.renames.rend(); ++rule) {
    if (std::optional<std::string> result = through_star(name, rule->first, rule->second))
      return std::move(*result);
  }
  return name;
}

void check_renames(const DiffOptions& options, const std::set<std::string>& ours,
                   const std::set<std::string>& theirs) {
  for (const auto& rule : options.renames) {
    within(strf("the rename '{}={}'", rule.first, rule.second),
           [&] { check_rename(rule.first, rule.second, ours, theirs); });
  }
}

}  // namespace opscope
