#include "core/system/arena.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <span>

#include "core/random.h"

namespace keel::test {
namespace {

constexpr std::int64_t kPage = Arena::kPageBytes;

TEST(Arena, KeepsRandomBlocksApartAndJoinsThemAllAgain) {
  const auto arena = Arena::reserve(16 * kPage);
  Random random(Purpose::kSynthetic, 1);
  std::vector<std::span<char>> blocks;
  const auto give_back = [&](std::int64_t index) {
    const std::span<char> block = blocks[index];
    EXPECT_EQ(std::string_view(block.data(), block.size()).find_first_not_of(block.front()), std::string_view::npos);
    EXPECT_EQ(arena->give_back(block.data()), std::ssize(block));
    blocks.erase(blocks.begin() + index);
  };
  for (int round = 0; round < 600; ++round) {
    const std::int64_t bytes = 1 + random.below(kPage / 8);
    auto* block = static_cast<char*>(arena->take(bytes));
    ASSERT_TRUE(arena->owns(block));
    ASSERT_EQ(reinterpret_cast<std::uintptr_t>(block) % Arena::kAlignment, 0U);
    std::ranges::fill(blocks.emplace_back(block, bytes), static_cast<char>(1 + (round % 100)));
    while (!blocks.empty() && random.chance(blocks.size() > 40 ? 0.9 : 0.3)) {
      give_back(random.below(std::ssize(blocks)));
    }
    if (random.chance(0.05)) arena->shrink_to(0);
  }
  while (!blocks.empty()) give_back(0);
  EXPECT_NE(arena->take((16 * kPage) - Arena::kAlignment), nullptr);
  EXPECT_EQ(arena->take(1), nullptr);
}

TEST(Arena, TakesTheSmallestGapThatFits) {
  const auto arena = Arena::reserve(kPage);
  void* large = arena->take(4000);
  ASSERT_NE(arena->take(1), nullptr);
  void* small = arena->take(1000);
  ASSERT_NE(arena->take(1), nullptr);
  arena->give_back(large);
  arena->give_back(small);
  EXPECT_EQ(arena->take(900), small);
  EXPECT_EQ(arena->take(900), large);
}

TEST(Arena, HoldsFreedPagesUntilItIsToldToShrink) {
  const auto arena = Arena::reserve(16 * kPage);
  ASSERT_NE(arena->take(kPage / 2), nullptr);
  arena->give_back(arena->take(5 * kPage));
  EXPECT_EQ(arena->held_bytes(), 6 * kPage);
  arena->shrink_to(4 * kPage);
  EXPECT_EQ(arena->held_bytes(), 4 * kPage);
  arena->shrink_to(0);
  EXPECT_EQ(arena->held_bytes(), kPage);
}

}  // namespace
}  // namespace keel::test
