// Names of dimensions that are arithmetic, such as "past_sequence_length + sequence_length".
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace opscope {

/// The names in a formula, each once. None for a plain name, or for text that is no formula.
std::vector<std::string> terms_of(const std::string& formula);

/// Rounded down; empty unless that is a size. `term` gives NaN for a name that has none.
std::optional<std::int64_t> evaluate_formula(const std::string& formula,
                                             const std::function<double(const std::string&)>& term);

}  // namespace opscope
