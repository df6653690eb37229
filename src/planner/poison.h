#pragma once

#include "planner/plan.h"

namespace opscope {

/// If OPSCOPE_POISON is set, as it is for every test, makes each step on the host fill its outputs
/// and its scratch space with NaN before it runs. A kernel that leaves an element unwritten, or
/// reads what an earlier tensor left in the arena, then cannot be right by luck.
void poison_if_asked(Plan& plan);

}  // namespace opscope
