// How the fused operators' rows are divided among a GPU's threads. The kernels, their callers and the check of the
// machine code all take the layout from here.
//
// These operators do little arithmetic for each byte, so the memory bus should set their speed. To fill a bus of 3 TB/s
// with a latency of 600 ns, each of an H100's 132 multiprocessors must keep 14 KB of loads in flight, which
// scripts/machine-code.sh checks. A thread therefore loads all of a row's operands before it stores any result: the
// compiler cannot move a load past a store that may overlap it.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/fused/fused.h"

namespace keel::kernels::fused {

/// The most that a thread has, forward and backward. It decides how many threads a multiprocessor holds, and so the
/// widest row that a block can sum. No architecture may spill with it, which scripts/machine-code.sh checks.
struct Registers {
  int forward, backward;
};

template <class Op>
inline constexpr Registers kRegisters{128, 255};
// clang-format off
template <> inline constexpr Registers kRegisters<Norm>{56, 96};
template <> inline constexpr Registers kRegisters<AddNorm>{64, 96};
template <> inline constexpr Registers kRegisters<MixNorm>{64, 128};
template <> inline constexpr Registers kRegisters<Residual>{80, 128};
template <> inline constexpr Registers kRegisters<ShiftBlend>{48, 80};
template <> inline constexpr Registers kRegisters<Blends>{128, 168};
template <> inline constexpr Registers kRegisters<ShiftMixes>{64, 128};
template <> inline constexpr Registers kRegisters<Wkv7Operands>{168, 255};
template <> inline constexpr Registers kRegisters<Wkv7Output>{64, 96};
template <> inline constexpr Registers kRegisters<Wkv6Output>{80, 168};
template <> inline constexpr Registers kRegisters<Wkv4Output>{64, 96};
template <> inline constexpr Registers kRegisters<GatedNorm>{64, 128};
template <> inline constexpr Registers kRegisters<DepthwiseConv>{168, 255};
template <> inline constexpr Registers kRegisters<SquaredRelu>{56, 80};
template <> inline constexpr Registers kRegisters<Swiglu>{48, 64};
template <> inline constexpr Registers kRegisters<Tanh>{40, 40};
template <> inline constexpr Registers kRegisters<Sigmoid>{40, 40};
template <> inline constexpr Registers kRegisters<Silu>{40, 48};
template <> inline constexpr Registers kRegisters<Gelu>{40, 48};
// clang-format on

inline constexpr int kWarpThreads = 32;
inline constexpr int kMostBlockThreads = 1024;

/// Each quarter of a multiprocessor has 16,384 registers, which it hands to a thread in multiples of 8.
constexpr int threads_with(int registers) {
  return 4 * kWarpThreads * (16384 / kWarpThreads / ((registers + 7) / 8 * 8));
}

constexpr int most_block_threads(int registers) { return std::min(threads_with(registers), kMostBlockThreads); }

/// Of one row of each token tensor. Beside 16-bit tensors, a thread has twice that of the residual stream.
inline constexpr int kBytesPerThread = 16;

constexpr int channels_per_thread(Element element) { return kBytesPerThread / (element == Element::kFloat32 ? 4 : 2); }

struct Blocks {
  /// How many run at once on a multiprocessor.
  [[nodiscard]] constexpr int resident(int architecture) const {
    return std::min(threads_with(registers), architecture == 75 ? 1024 : 1536) / threads;
  }

  /// A block has this many threads for each of this many rows. A row may begin anywhere in a warp.
  int lanes = 0, rows = 0, threads = 0;
  /// A row is cut into segments of a power of two of lanes, each of which lies within one warp.
  int segment = 0, segments = 0;
  /// How many blocks lie side by side in a row that is too wide for one.
  int tiles = 0;
  int registers = 0;
  /// False if the operator sums over a row that is too wide for one block.
  bool is_possible = false;
};

/// Whole rows that make whole warps, so that no thread is idle. Only where that would be too many threads is a row
/// padded, to the next multiple of 2, 4, ... 32 threads.
constexpr Blocks blocks_for(int packs, int registers, bool sums_rows) {
  constexpr int kFewestThreads = 128;
  const int most = most_block_threads(registers);
  const auto round_up = [](int count, int unit) { return (count + unit - 1) / unit * unit; };
  const int tiles = round_up(packs, most) / most;
  const int needed = tiles == 1 ? packs : round_up(round_up(packs, tiles) / tiles, kWarpThreads);
  int unit = std::gcd(needed, kWarpThreads);
  while (round_up(needed, unit) * (kWarpThreads / unit) > most) unit *= 2;
  const int lanes = round_up(needed, unit), segment = std::gcd(lanes, kWarpThreads);
  const int threads = round_up(kFewestThreads, lanes * (kWarpThreads / segment));
  return {.lanes = lanes,
          .rows = threads / lanes,
          .threads = threads,
          .segment = segment,
          .segments = lanes / segment,
          .tiles = tiles,
          .registers = registers,
          .is_possible = tiles == 1 || !sums_rows};
}

/// For the operator, the pass, the element and the width of the call.
constexpr Blocks blocks_of(const Call& call) {
  return [&]<class... Ops>(List<Ops...> /*all*/) {
    constexpr std::array kAllRegisters{kRegisters<Ops>...};
    constexpr std::array kSumsRows{Ops::kSumsRows...};
    const Registers registers = kAllRegisters.at(call.number);
    return blocks_for(call.width / channels_per_thread(call.element),
                      call.is_backward ? registers.backward : registers.forward, kSumsRows.at(call.number));
  }(All());
}

}  // namespace keel::kernels::fused
