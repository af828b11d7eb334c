// What the fused GPU kernels assume of their blocks, at every width.
#include <gtest/gtest.h>

#include <bit>

#include "kernels/fused/blocks.h"

namespace keel::kernels::fused {
namespace {

TEST(FusedBlocks, AreWholeWarpsThatCoverARowAndFitTheRegisters) {
  for (const int registers : {40, 64, 96, 168, 255}) {
    for (int packs = 2; packs < 5000; ++packs) {
      const Blocks blocks = blocks_for(packs, registers, /*sums_rows=*/true);
      SCOPED_TRACE(testing::Message() << packs << " packs with " << registers << " registers");
      ASSERT_EQ(blocks.threads % kWarpThreads, 0);
      ASSERT_EQ(blocks.threads, blocks.lanes * blocks.rows);
      ASSERT_LE(blocks.threads * registers, 65536);
      ASSERT_LE(blocks.threads, kMostBlockThreads);
      ASSERT_GE(blocks.resident(75), 1);
      ASSERT_GE(blocks.lanes * blocks.tiles, packs);
      ASSERT_TRUE(std::has_single_bit(static_cast<unsigned>(blocks.segment)));
      ASSERT_EQ(blocks.segment * blocks.segments, blocks.lanes);
      ASSERT_EQ(blocks.is_possible, blocks.tiles == 1);
      // Padding never moves a head, of up to 16 packs, across the border of a warp.
      ASSERT_EQ(blocks.segment % std::gcd(packs, 16), 0);
    }
  }
}

}  // namespace
}  // namespace keel::kernels::fused
