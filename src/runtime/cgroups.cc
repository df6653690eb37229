#include "runtime/cgroups.h"

#include <algorithm>
#include <fstream>

#include "runtime/text.h"

namespace opscope {
namespace {

namespace fs = std::filesystem;

struct CgroupMount {
  bool unified;    // Version 2.
  fs::path group;  // The one at its top: a container sees only its own.
  fs::path folder;
};

bool lists_cpu(std::string_view names) { return std::ranges::count(split(names, ','), "cpu") > 0; }

/// The usual places, and those of lines such as "37 36 0:33 GROUP FOLDER rw - cgroup none rw,cpu".
std::vector<CgroupMount> cpu_mounts(const fs::path& root) {
  std::vector<CgroupMount> mounts{{true, "/", "/sys/fs/cgroup"},
                                  {false, "/", "/sys/fs/cgroup/cpu"},
                                  {false, "/", "/sys/fs/cgroup/cpu,cpuacct"}};
  std::ifstream table(root / "proc/self/mountinfo");
  for (std::string line; std::getline(table, line);) {
    const std::vector<std::string_view> words = split(line, ' ');
    if (words.size() < 10) continue;
    const std::string_view type = words[words.size() - 3];
    if (type == "cgroup2" || (type == "cgroup" && lists_cpu(words.back())))
      mounts.push_back({type == "cgroup2", words[3], words[4]});
  }
  return mounts;
}

/// From lines such as "0::GROUP" in version 2, and "4:cpu,cpuacct:GROUP" in version 1.
fs::path own_group(const fs::path& root, bool unified) {
  std::ifstream table(root / "proc/self/cgroup");
  for (std::string id, names, group; std::getline(table, id, ':') &&
                                     std::getline(table, names, ':') &&
                                     std::getline(table, group);) {
    if (unified ? names.empty() : lists_cpu(names)) return group;
  }
  return "/";
}

/// Version 1 spells no limit as -1, and version 2 as "max".
std::int64_t quota_in(const fs::path& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : INT64_MAX;
}

}  // namespace

std::int64_t cpu_quota(const fs::path& root) {
  std::int64_t least = INT64_MAX;
  for (const CgroupMount& mount : cpu_mounts(root)) {
    fs::path folder = root / mount.folder.relative_path();
    least = std::min(least, quota_in(folder));
    for (const fs::path& name : own_group(root, mount.unified).lexically_relative(mount.group)) {
      if (name == "..") break;  // Our group is not under this mount.
      least = std::min(least, quota_in(folder /= name));
    }
  }
  return least;
}

}  // namespace opscope
