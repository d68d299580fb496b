#include "base/cgroup.h"

#include <gtest/gtest.h>

#include <cmath>

#include "formats/folder.h"

namespace brinco {
namespace {

using CgroupFolder = Folder;

TEST_F(CgroupFolder, TheLowerOfBothMemoryLimitsApplies) {
  write("memory.stat", "anon 100\nfile 5000\n");
  write("memory.max", "max\n");
  write("memory.high", "max\n");
  EXPECT_TRUE(std::isinf(cgroup_memory_left(folder)));
  write("memory.high", "1000\n");
  EXPECT_EQ(cgroup_memory_left(folder), 900);
  write("memory.max", "2000\n");
  EXPECT_EQ(cgroup_memory_left(folder), 900);
  write("memory.max", "500\n");
  EXPECT_EQ(cgroup_memory_left(folder), 400);
}

}  // namespace
}  // namespace brinco
