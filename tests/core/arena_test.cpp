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
  const auto deallocate = [&](std::int64_t index) {
    const std::span<char> block = blocks[index];
    EXPECT_EQ(std::string_view(block.data(), block.size()).find_first_not_of(block.front()), std::string_view::npos);
    EXPECT_EQ(arena->deallocate(block.data()), std::ssize(block));
    blocks.erase(blocks.begin() + index);
  };
  for (int round = 0; round < 600; ++round) {
    const std::int64_t bytes = 1 + random.below(kPage / 8);
    auto* block = static_cast<char*>(arena->allocate(bytes));
    ASSERT_TRUE(arena->owns(block));
    ASSERT_EQ(reinterpret_cast<std::uintptr_t>(block) % Arena::kAlignment, 0U);
    std::ranges::fill(blocks.emplace_back(block, bytes), static_cast<char>(1 + (round % 100)));
    while (!blocks.empty() && random.chance(blocks.size() > 40 ? 0.9 : 0.3)) {
      deallocate(random.below(std::ssize(blocks)));
    }
    if (random.chance(0.05)) arena->shrink_to(0);
  }
  while (!blocks.empty()) deallocate(0);
  EXPECT_NE(arena->allocate((16 * kPage) - Arena::kAlignment), nullptr);
  EXPECT_EQ(arena->allocate(1), nullptr);
}

TEST(Arena, TakesTheSmallestGapThatFits) {
  const auto arena = Arena::reserve(kPage);
  void* large = arena->allocate(4000);
  ASSERT_NE(arena->allocate(1), nullptr);
  void* small = arena->allocate(1000);
  ASSERT_NE(arena->allocate(1), nullptr);
  arena->deallocate(large);
  arena->deallocate(small);
  EXPECT_EQ(arena->allocate(900), small);
  EXPECT_EQ(arena->allocate(900), large);
}

TEST(Arena, HoldsFreedPagesUntilItIsToldToShrink) {
  const auto arena = Arena::reserve(16 * kPage);
  ASSERT_NE(arena->allocate(kPage / 2), nullptr);
  arena->deallocate(arena->allocate(5 * kPage));
  EXPECT_EQ(arena->held_bytes(), 6 * kPage);
  arena->shrink_to(4 * kPage);
  EXPECT_EQ(arena->held_bytes(), 4 * kPage);
  arena->shrink_to(0);
  EXPECT_EQ(arena->held_bytes(), kPage);
}

}  // namespace
}  // namespace keel::test
