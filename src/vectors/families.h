// A spec's families of cases: a template, and substitutions for its "${name}" placeholders.
#pragma once

#include "formats/json/field.h"

namespace opscope {

inline constexpr std::size_t kMostCases = 10000;

/// The members of a family, or the one case that any other entry is.
std::vector<Json> expand_family(const JsonField& entry);

}  // namespace opscope
