#pragma once

#include <utility>

#include "opscope/profile.h"

namespace opscope {

/// Whether an op only moves or converts elements, so that a runtime may fuse it either way.
bool is_glue(const std::string& op);

/// Two profiles of one model whose steps are fused differently, with a row for each smallest group
/// of nodes that both have. A group has the same name on both sides.
std::pair<Profile, Profile> in_common_groups(const Profile& before, const Profile& after);

}  // namespace opscope
