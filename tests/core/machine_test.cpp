#include "core/system/machine.h"

#include "support/files.h"

namespace keel::test {
namespace {

TEST(ControlGroups, OfVersion2GiveTheTightestLimitOnThePath) {
  const TempFolder folder;
  folder.write("job/memory.max", "4096\n");
  folder.write("job/cpu.max", "max 100000\n");
  folder.write("job/step/memory.max", "max\n");
  folder.write("job/step/cpu.max", "250000 100000\n");
  folder.write("other/memory.max", "1\n");
  const CgroupLimits limits = read_cgroup_limits(folder.write("list", "0::/job/step\n"), folder.path());
  EXPECT_EQ(limits.cores, 3);
  EXPECT_EQ(limits.memory_bytes, 4096);
}

TEST(ControlGroups, OfVersion1AreFoundUnderTheirControllers) {
  const TempFolder folder;
  folder.write("memory/memory.limit_in_bytes", "8192\n");  // a container sees its own group as the top
  folder.write("cpu/cpu.cfs_quota_us", "-1\n");
  folder.write("cpu/cpu.cfs_period_us", "100000\n");
  folder.write("cpu/job/cpu.cfs_quota_us", "200000\n");
  folder.write("cpu/job/cpu.cfs_period_us", "100000\n");
  const fs::path list = folder.write("list", "4:memory:/docker/1\n3:cpu,cpuacct:/job\n");
  EXPECT_EQ(read_cgroup_limits(list, folder.path()).cores, 2);
  EXPECT_EQ(read_cgroup_limits(list, folder.path()).memory_bytes, 8192);
  EXPECT_EQ(read_cgroup_limits(folder / "absent", folder.path()).cores, CgroupLimits().cores);
}

TEST(ControlGroups, LeaveFreeWhatIsNotInUseButForCachedFiles) {
  const TempFolder folder;
  folder.write("job/memory.max", "4096\n");
  folder.write("job/memory.current", "4000\n");
  folder.write("job/memory.stat",
               "anon 1000\nfile 3000\nactive_file 500\ninactive_file 2000\nshmem 500\nslab_reclaimable 4\n");
  folder.write("memory/memory.limit_in_bytes", "8192\n");
  folder.write("memory/memory.usage_in_bytes", "8000\n");
  folder.write("memory/memory.stat", "inactive_file 7\ntotal_inactive_file 100\ntotal_active_file 8\n");
  EXPECT_EQ(read_cgroup_limits(folder.write("two", "0::/job\n"), folder.path()).free_bytes, 2600);
  EXPECT_EQ(read_cgroup_limits(folder.write("one", "4:memory:/\n"), folder.path()).free_bytes, 300);
}

}  // namespace
}  // namespace keel::test
