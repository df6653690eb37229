#pragma once

#include <cstdint>
#include <filesystem>

namespace opscope {

/// The CPUs' worth of time that this process's control groups allow, rounded up: the least quota of
/// its own group and those around it, in versions 1 and 2. INT64_MAX if there is none. `root` holds
/// proc and sys.
std::int64_t cpu_quota(const std::filesystem::path& root = "/");

}  // namespace opscope
