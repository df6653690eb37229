#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace opscope {

/// `did_you_mean` for the long names of nodes and tensors, of which people type a part, or a
/// pattern. Failing that: "; the nearest are 'a', 'b'", or "" if none shares most of its letters.
std::string nearest_names(std::string_view name, const std::vector<std::string>& candidates);

}  // namespace opscope
