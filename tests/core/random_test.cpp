#include "core/random.h"

#include <gtest/gtest.h>

#include <array>
#include <set>

namespace keel::test {
namespace {

TEST(Random, IsSplitMix64) { EXPECT_EQ(scramble(0), 0xe220a8397b1dcdafULL); }

TEST(Permute, VisitsEveryItemOnce) {
  for (const std::int64_t count : {1, 2, 3, 16, 17, 1000, 4097}) {
    std::set<std::int64_t> seen;
    for (std::int64_t i = 0; i < count; ++i) seen.insert(permute(i, count, 42));
    EXPECT_EQ(std::ssize(seen), count);
    EXPECT_EQ(*seen.begin(), 0);
    EXPECT_EQ(*seen.rbegin(), count - 1);
  }
}

TEST(Permute, PutsEveryPairOfItemsFirstEquallyOften) {
  std::array<std::array<int, 6>, 6> counts{};
  for (std::uint64_t key = 0; key < 30000; ++key) ++counts.at(permute(0, 6, key)).at(permute(1, 6, key));
  for (std::size_t first = 0; first < 6; ++first) {
    for (std::size_t second = 0; second < 6; ++second) {
      EXPECT_NEAR(counts.at(first).at(second), first == second ? 0 : 1000, 130);  // four standard deviations
    }
  }
}

}  // namespace
}  // namespace keel::test
