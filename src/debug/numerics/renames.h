// The user's names for our tensors in the reference.
#pragma once

#include <set>
#include <string>

#include "opscope/numerics.h"

namespace opscope {

/// The reference's name for one of ours.
std::string renamed(const std::string& name, const DiffOptions& options);

/// Throws for a rename that takes none of `ours` to one of `theirs`.
void check_renames(const DiffOptions& options, const std::set<std::string>& ours,
                   const std::set<std::string>& theirs);

}  // namespace opscope
