// Each check of the emulator, with a small kernel that has the bug, and where there is one, the same kernel mended.
#include <gmock/gmock.h>

#include <set>

#include "emulated/emulated_card.h"
#include "kernels/cuda/chunks.h"

namespace keel::kernels::emulated {
namespace {

using testing::HasSubstr;

class Emulator : public testing::Test {
 protected:
  static constexpr int kFloats = 256;
  using Kernel = void (*)(float*);
  struct Shared {
    float at[kFloats];
  };

  static float* shared() { return shared_memory<Shared>().at; }
  static uint4* piece(float* floats, int index = thread_index()) { return reinterpret_cast<uint4*>(floats) + index; }

  /// Empty if there is none.
  [[nodiscard]] std::string fault_of(Kernel kernel, int threads = 64, dim3 blocks = 1) const {
    try {
      launch<Shared>(kernel, blocks, threads, stream, global());
    } catch (const emulator::Fault& fault) {
      return fault.what();
    }
    return "";
  }
  [[nodiscard]] float* global() const { return static_cast<float*>(memory.get()); }

  template <int kDistance, int kBarrier>
  static void read_after_write(float* /*global*/) {
    store(shared() + thread_index(), 1.0F);
    barrier<kBarrier>();
    load(shared() + (thread_index() ^ kDistance));
  }
  template <int kReaders, int kBarrier>
  static void write_after_reads(float* global) {
    if (thread_index() < kReaders) load(global);
    barrier<kBarrier>();
    if (thread_index() == 0) store(global, 1.0F);
  }
  /// Among that many threads. One means a shuffle, which orders nothing.
  template <int kThreads>
  static void barrier() {
    if (kThreads == 1) shuffle_xor(kAllLanes, 0.0F, 1);
    if (kThreads == 32) sync_warp();
    if (kThreads == 64) sync_block();
  }

  std::shared_ptr<void> memory = test::emulated_card().allocate(kFloats * sizeof(float));
  void* stream = emulator::stream_of(0);
};

TEST_F(Emulator, FindsAReadThatRacesWithAWrite) {
  EXPECT_THAT(fault_of(read_after_write<1, 1>), HasSubstr("race: reads what another thread wrote"));
  EXPECT_EQ(fault_of(read_after_write<1, 32>), "");
  EXPECT_NE(fault_of(read_after_write<32, 32>), "");  // a race, or a read that comes first
  EXPECT_EQ(fault_of(read_after_write<32, 64>), "");
}

TEST_F(Emulator, FindsAWriteThatRacesWithAnyOfSeveralReadsInAnyOrder) {
  for (int order = 0; order < 20; ++order) {
    EXPECT_THAT(fault_of(write_after_reads<2, 1>), HasSubstr("race: writes what another thread read"));
    EXPECT_EQ(fault_of(write_after_reads<32, 32>), "");
    EXPECT_THAT(fault_of(write_after_reads<33, 32>), HasSubstr("race"));
    EXPECT_EQ(fault_of(write_after_reads<64, 64>), "");
  }
}

TEST_F(Emulator, FindsTwoWritesToOnePlace) {
  EXPECT_THAT(fault_of([](float*) { store(shared(), 1.0F); }), HasSubstr("race: writes what another thread wrote"));
  const Kernel by_thread = [](float* global) { store(global + thread_index(), 1.0F); };
  EXPECT_EQ(fault_of(by_thread), "");
  EXPECT_THAT(fault_of(by_thread, 64, 2), HasSubstr("race: writes what another block wrote"));
}

TEST_F(Emulator, FindsAnAccessOutOfBounds) {
  EXPECT_EQ(fault_of([](float* global) { load(global + kFloats - 1); }), "");
  EXPECT_THAT(fault_of([](float* global) { load(global + kFloats); }), HasSubstr("out of bounds"));
  EXPECT_THAT(fault_of([](float* global) { store(global - 1, 1.0F); }), HasSubstr("out of bounds"));
  EXPECT_THAT(fault_of([](float*) { store(shared() + kFloats, 1.0F); }), HasSubstr("byte 1024 of 1024 in shared"));
  EXPECT_THAT(fault_of([](float*) { store(shared() - 1, 1.0F); }), HasSubstr("byte -4 of 1024 in shared"));
  static const float kOnTheHost = 1;
  EXPECT_THAT(fault_of([](float*) { load(&kOnTheHost); }), HasSubstr("is in no allocation"));
  memory = test::emulated_card().allocate(12);
  EXPECT_THAT(fault_of([](float* global) { load(piece(global, 0)); }), HasSubstr("out of bounds"));
}

TEST_F(Emulator, FindsAMisalignedAccess) {
  EXPECT_THAT(fault_of([](float* global) { load(piece(global + 2, 0)); }), HasSubstr("misaligned access of 16 bytes"));
  EXPECT_THAT(fault_of([](float*) { load_matrices<false>(piece(shared() + 1, 0)); }), HasSubstr("misaligned"));
}

TEST_F(Emulator, PoisonsMemoryThatNothingHasWritten) {
  EXPECT_THAT(fault_of([](float*) { load(shared()); }), HasSubstr("reads shared memory that nothing has written"));
  const Kernel left_by_another_block = [](float*) {
    if (thread_index() == 0) block_index().x == 0 ? store(shared(), 1.0F) : void(load(shared()));
  };
  for (int order = 0; order < 8; ++order) EXPECT_THAT(fault_of(left_by_another_block, 32, 2), HasSubstr("nothing has"));
  EXPECT_TRUE(std::isnan(global()[0]));
}

TEST_F(Emulator, CrashesAKernelThatGoesRoundItsChecksOfSharedMemory) {
  EXPECT_DEATH(std::ignore = fault_of([](float*) { shared()[0] = 1; }), "");
}

TEST_F(Emulator, FindsADivergentBarrier) {
  EXPECT_THAT(fault_of([](float*) { thread_index() == 5 ? void() : sync_block(); }), HasSubstr("divergent: waits for"));
  const Kernel in_both_branches = [](float*) {
    if (thread_index() < 32) {  // NOLINT(bugprone-branch-clone): that is the bug
      sync_block();
    } else {
      sync_block();
    }
  };
  EXPECT_THAT(fault_of(in_both_branches), HasSubstr("divergent: waits here, and another thread at line"));
}

TEST_F(Emulator, FindsAWarpInstructionThatSomeLanesSkip) {
  EXPECT_THAT(fault_of([](float*) { lane_index() < 16 ? barrier<1>() : void(); }), HasSubstr("divergent"));
  EXPECT_THAT(fault_of([](float*) { lane_index() < 16 ? barrier<1>() : barrier<32>(); }), HasSubstr("divergent"));
  EXPECT_THAT(fault_of([](float*) { lane_index() > 0 ? void(product(ones(), ones())) : void(); }),
              HasSubstr("divergent"));
  EXPECT_EQ(fault_of([](float*) { warp_index() == 0 ? barrier<1>() : void(); }), "");
}

// The first is the likely cause of the crash of new-vrwkv's WKV7 kernel on an H800.
TEST_F(Emulator, FindsAHalfWarpMaskThatLeavesOutItsCaller) {
  static constexpr unsigned kLower = 0x0000ffffU, kUpper = 0xffff0000U;
  EXPECT_THAT(fault_of([](float*) { shuffle_xor(lane_index() % 4 >= 2 ? kUpper : kLower, 1.0F, 4); }),
              HasSubstr("mask leaves out its caller"));
  EXPECT_EQ(fault_of([](float*) { shuffle_xor(lane_index() >= 16 ? kUpper : kLower, 1.0F, 4); }), "");
  EXPECT_THAT(fault_of([](float*) { shuffle_xor(lane_index() >= 16 ? kUpper : kLower, 1.0F, 16); }),
              HasSubstr("mask leaves out the lane that it reads"));
  EXPECT_THAT(fault_of([](float*) { shuffle_xor(lane_index() >= 16 ? kAllLanes : kLower, 1.0F, 4); }),
              HasSubstr("mask names a lane that gives another mask"));
  EXPECT_THAT(fault_of([](float*) { shuffle_xor(kAllLanes, 1.0F, 32); }), HasSubstr("outside the warp"));
}

TEST_F(Emulator, LandsACopyOnlyAtItsWait) {
  static const auto start = [](float* global) { copy_async(piece(shared()), piece(global), thread_index() != 1); };
  const Kernel too_early = [](float* global) {
    start(global);
    sync_block();
    load(shared());
  };
  const Kernel no_barrier = [](float* global) {
    start(global);
    wait_for_copies();
    barrier<1>();
    load(piece(shared(), thread_index() ^ 1));
  };
  const Kernel over_a_read = [](float* global) {
    store(piece(shared()), {});
    sync_block();
    load(piece(shared(), thread_index() ^ 1));
    barrier<1>();
    start(global);
  };
  const Kernel mended = [](float* global) {
    start(global);
    wait_for_copies();
    sync_block();
    store(piece(global), load(piece(shared(), thread_index() ^ 1)));
  };
  EXPECT_THAT(fault_of(too_early), HasSubstr("reads the target of a cp.async before its wait"));
  EXPECT_THAT(fault_of(no_barrier), HasSubstr("race: reads"));
  EXPECT_THAT(fault_of(over_a_read), HasSubstr("race: writes"));
  EXPECT_THAT(fault_of([](float* global) { start(global); }), HasSubstr("ends with a cp.async"));
  std::fill_n(global(), kFloats, 7.0F);
  EXPECT_EQ(fault_of(mended), "");
  EXPECT_THAT(std::vector(global() + 3, global() + 5), testing::ElementsAre(0, 7));
}

TEST_F(Emulator, FindsAnInstructionOnTheWrongKindOfMemory) {
  EXPECT_THAT(fault_of([](float* global) { load_matrices<true>(piece(global)); }), HasSubstr("only shared memory"));
  EXPECT_THAT(fault_of([](float* global) { copy_async(piece(global), piece(shared()), true); }),
              HasSubstr("only from global to shared"));
}

TEST_F(Emulator, FindsALaunchOnTheWrongDevice) {
  const Kernel reads = [](float* global) { load(global); };
  memory.reset(emulator::allocate(4, /*device=*/1), emulator::release);
  EXPECT_THAT(fault_of(reads), HasSubstr("runs on device 0 but uses memory of device 1"));
  emulator::set_device(1);
  EXPECT_THAT(fault_of(reads), HasSubstr("the stream is not the current device's"));
  stream = emulator::stream_of(1);
  EXPECT_EQ(fault_of(reads), "");
  emulator::set_device(0);
}

TEST_F(Emulator, RefusesALaunchBeyondACardsLimits) {
  const Kernel idle = [](float*) {};
  EXPECT_EQ(fault_of(idle, 1024), "");
  EXPECT_THAT(fault_of(idle, 1056), HasSubstr("invalid launch"));
  EXPECT_THAT(fault_of(idle, 33), HasSubstr("invalid launch"));
  EXPECT_THAT(fault_of(idle, 32, 0), HasSubstr("invalid launch"));
  EXPECT_THAT(fault_of(idle, 32, {1, 65536}), HasSubstr("invalid launch"));
  EXPECT_THROW(launch<Shared[100]>(idle, 1, 32, stream, global()), emulator::Fault);
}

TEST_F(Emulator, VariesTheOrderOfThreadsAndBlocksWithItsSeed) {
  static std::vector<unsigned> order;
  const auto order_for = [&](std::uint64_t seed) {
    order.clear();
    emulator::set_seed(seed);
    EXPECT_EQ(fault_of([](float*) { order.push_back((32 * block_index().x) + thread_index()); }, 32, 4), "");
    return order;
  };
  EXPECT_EQ(order_for(1), order_for(1));
  std::set<unsigned> first_blocks, first_lanes;
  for (int seed = 0; seed < 20; ++seed) {
    first_blocks.insert(order_for(seed).front() / 32);
    first_lanes.insert(order.front() % 32);
  }
  EXPECT_GT(first_blocks.size(), 1);
  EXPECT_GT(first_lanes.size(), 1);
}

}  // namespace
}  // namespace keel::kernels::emulated
