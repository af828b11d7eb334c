#include "core/system/host_memory.h"

#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

namespace keel::test {
namespace {

class HostAllocator : public testing::Test {
 protected:
  static constexpr std::int64_t kMebibyte = 1 << 20;
  /// Under AddressSanitizer or ulimit, malloc serves all sizes and rounds them up.
  static constexpr double kRounding = 8192;

  HostAllocator() { use_host_allocator(); }
  ~HostAllocator() override { limit_host_memory(std::nullopt); }

  static at::Tensor mebibytes(std::int64_t count) { return at::empty({count * kMebibyte}, at::kByte); }
};

TEST_F(HostAllocator, CountsLiveAndPeakBytesAndReusesWhatIsFreed) {
  const std::int64_t before = host_memory().live_bytes;
  reset_host_peak();
  const at::Tensor kept = mebibytes(3);
  mebibytes(5);
  EXPECT_NEAR(host_memory().live_bytes - before, 3 * kMebibyte, kRounding);
  EXPECT_NEAR(host_memory().peak_bytes - before, 8 * kMebibyte, kRounding);
  const std::int64_t held = host_memory().held_bytes;
  for (int round = 0; round < 100; ++round) mebibytes(1 + (round % 5));
  EXPECT_EQ(host_memory().held_bytes, held);
}

TEST_F(HostAllocator, RefusesALargeTensorPastItsLimitUnlessTheThreadIsExempt) {
  limit_host_memory(host_memory().live_bytes + (4 * kMebibyte));
  const at::Tensor kept = mebibytes(3);
  EXPECT_THROW(mebibytes(2), c10::OutOfMemoryError);
  at::Tensor beyond;
  {
    const IgnoreHostLimit exempt;
    beyond = mebibytes(2);
  }
  EXPECT_THROW(mebibytes(1), c10::OutOfMemoryError);
  EXPECT_EQ(at::empty({3}).numel(), 3);
}

TEST_F(HostAllocator, RefusesWhatNoMachineHas) {
  EXPECT_THROW(mebibytes(std::int64_t{1} << 40), c10::OutOfMemoryError);
}

}  // namespace
}  // namespace keel::test
