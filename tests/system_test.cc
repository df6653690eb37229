// Mapped files, groups of outputs, and control groups.
#include <unistd.h>

#include "runtime/cgroups.h"
#include "support/helpers.h"

namespace opscope::testing {
namespace {

namespace fs = std::filesystem;

TEST(MappedFile, ReleasesNoPagesButItsOwn) {
  const TemporaryFolder folder;
  write_file(folder / "a", "content");
  const Bytes file = map_file(folder / "a");
  const std::size_t page = getpagesize();
  std::string other(3 * page, 'x');
  release_pages(file.owner, &other[page + 1], 0);
  release_pages(file.owner, &other[page + 1], 1);
  release_pages(file.owner, file.view.data(), file.view.size());
  EXPECT_EQ(other, std::string(3 * page, 'x'));
  EXPECT_EQ(file.view, "content");
}

TEST(OutputGroup, ReplacesAllOfItsFilesOrNone) {
  const TemporaryFolder folder;
  const auto write = [&](const std::string& text, const std::function<void()>& meanwhile) {
    OutputGroup outer;
    OutputGroup inner;
    write_file(folder / "a", text);
    write_file(folder / "b", text);
    inner.commit();
    meanwhile();
    outer.commit();
  };
  const auto contents = [&] {
    std::string all;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder.path()))
      all += map_file(entry.path()).view;
    return all;
  };
  write("1", [&] { EXPECT_FALSE(fs::exists(folder / "a")); });
  EXPECT_EQ(contents(), "11");
  EXPECT_THROW(write("2", [] { throw std::runtime_error("stopped"); }), std::runtime_error);
  EXPECT_EQ(contents(), "11");
  // The last move fails, when all the others have been made.
  const auto lose_b = [&] {
    fs::path last;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder.path())) {
      if (entry.path().extension() == ".tmp") last = std::max(last, entry.path());
    }
    fs::remove(last);
  };
  EXPECT_THAT(error_from([&] { write("3", lose_b); }), HasSubstr("cannot write"));
  EXPECT_EQ(contents(), "11");
  write("4", [] {});
  EXPECT_EQ(contents(), "44");
}

int64_t quota_with(const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  for (const auto& [name, text] : files) {
    fs::create_directories((root / name).parent_path());
    write_file(root / name, text + "\n");
  }
  return cpu_quota(root.path());
}

TEST(CpuQuota, IsTheLeastOfTheNestedGroupsInVersion2) {
  EXPECT_EQ(quota_with({}), INT64_MAX);
  EXPECT_EQ(quota_with({{"sys/fs/cgroup/cpu.max", "max 100000"}}), INT64_MAX);
  EXPECT_EQ(quota_with({{"sys/fs/cgroup/cpu.max", "50000 100000"}}), 1);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/a/b/c"},
                        {"sys/fs/cgroup/a/cpu.max", "800000 100000"},
                        {"sys/fs/cgroup/a/b/cpu.max", "250000 100000"},
                        {"sys/fs/cgroup/a/b/c/cpu.max", "max 100000"},
                        {"sys/fs/cgroup/other/cpu.max", "100000 100000"}}),
            3);
}

TEST(CpuQuota, IsFoundWhereverVersion1IsMounted) {
  const std::string groups = "5:cpuset:/other\n4:cpu,cpuacct:/docker/id/job\n0::/";
  EXPECT_EQ(quota_with({{"proc/self/cgroup", groups},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"},
                        {"sys/fs/cgroup/cpu/docker/id/cpu.cfs_quota_us", "400000"},
                        {"sys/fs/cgroup/cpu/docker/id/cpu.cfs_period_us", "100000"}}),
            4);
  // In a container, the mount starts at the container's own group.
  EXPECT_EQ(quota_with({{"proc/self/cgroup", groups},
                        {"proc/self/mountinfo",
                         "37 36 0:33 /docker/id /cg ro master:9 - cgroup cgroup rw,cpu,cpuacct"},
                        {"cg/cpu.cfs_quota_us", "400000"},
                        {"cg/cpu.cfs_period_us", "100000"},
                        {"cg/job/cpu.cfs_quota_us", "100000"},
                        {"cg/job/cpu.cfs_period_us", "50000"}}),
            2);
}

}  // namespace
}  // namespace opscope::testing
