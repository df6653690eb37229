#include "runtime/limits.h"

#include <algorithm>

#include "runtime/errors.h"

namespace opscope {
namespace {

constinit Limits in_force;

}  // namespace

const Limits& limits() { return in_force; }

void set_limits(const Limits& limits) {
  constexpr std::int64_t kDeepest = 256;  // Subgraphs are walked by recursion.
  for (const auto& [name, member] : kLimitNames) {
    if (limits.*member < 1)
      throw invalid("the limit {}: expected 1 or more, found {}", name, limits.*member);
  }
  if (limits.nesting > kDeepest)
    throw invalid("the limit nesting: expected {} or less, found {}", kDeepest, limits.nesting);
  in_force = limits;
}

Limits with_limits(const std::map<std::string, std::int64_t>& changes) {
  std::map<std::string, std::int64_t Limits::*> known;
  for (const auto& [name, member] : kLimitNames) known[name] = member;
  Limits changed = in_force;
  for (const auto& [name, value] : changes) {
    if (!known.contains(name))
      throw invalid("unknown limit '{}'; expected one of {}", name, join(keys_of(known), ", "));
    changed.*known[name] = value;
  }
  return changed;
}

void throw_over_limit(std::int64_t Limits::* limit, std::string_view found) {
  const char* name = std::find_if(kLimitNames.begin(), kLimitNames.end(), [&](const auto& each) {
                       return each.member == limit;
                     })->name;
  throw invalid("found {}, over the limit of {}; --limit {}=N (set_limits) raises it", found,
                in_force.*limit, name);
}

void check_node_count(std::int64_t nodes) {
  if (nodes > in_force.nodes) throw_over_limit(&Limits::nodes, strf("{} nodes or more", nodes));
}

void check_nesting(int depth) {
  if (depth > in_force.nesting)
    throw_over_limit(&Limits::nesting, strf("subgraphs or function calls {} deep", depth));
}

}  // namespace opscope
