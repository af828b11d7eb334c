// Which lane holds which value comes from CuTe's descriptions of the instructions, never from the kernels' idea of it.
#include "support/emulator/warp.h"

#include <array>
#include <bit>
#include <cute/tensor.hpp>
// These need tensor.hpp first.
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

#include "support/emulator/block.h"

namespace keel::emulator {
namespace {

template <class T, int kCount>
using ByLane = std::array<std::array<T, kCount>, kWarpSize>;

/// Where in an operand each lane's values lie. A layout that counts bits has `kUnit` 16.
template <class Layout, int kCount, int kUnit = 1>
ByLane<int, kCount> places_in() {
  ByLane<int, kCount> places{};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int value = 0; value < kCount; ++value) places[lane][value] = Layout{}(lane, value * kUnit) / kUnit;
  }
  return places;
}

// Matrices are column-major there: a is [m, k], b is [n, k] and c is [m, n].
using Mma = cute::MMA_Traits<cute::SM80_16x8x16_F32BF16BF16F32_TN>;
const auto kPlacesInA = places_in<Mma::ALayout, 8>();
const auto kPlacesInB = places_in<Mma::BLayout, 4>();
const auto kPlacesInC = places_in<Mma::CLayout, 4>();

using Plain = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;
using Transposing = cute::Copy_Traits<cute::SM75_U16x8_LDSM_T>;
const std::array kRowPlaces{places_in<Plain::SrcLayout, 8, 16>(), places_in<Transposing::SrcLayout, 8, 16>()};
const std::array kFragmentPlaces{places_in<Plain::DstLayout, 8, 16>(), places_in<Transposing::DstLayout, 8, 16>()};

/// Calls `kAct` once, with every lane's operands, and returns the caller's.
template <auto kAct, class Operands>
Operands together(Place place, Operands own) {
  Block::running().meet_warp(place, &own, [](void* const* lanes) {
    kAct([lanes](int lane) -> Operands& { return *static_cast<Operands*>(lanes[lane]); });
  });
  return own;
}

/// Takes each lane's first `kCount` values to their places in `from`, and gives it those at its places in `to`.
template <int kCount>
void rearrange(const auto& values_of, const ByLane<int, 8>& from, const ByLane<int, 8>& to) {
  std::array<std::uint16_t, 256> all{};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < kCount; ++i) all[from[lane][i]] = values_of(lane)[i];
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < kCount; ++i) values_of(lane)[i] = all[to[lane][i]];
  }
}

template <bool kTransposed>
constexpr auto kLoadMatrices =
    [](const auto& lane) { rearrange<8>(lane, kRowPlaces[kTransposed], kFragmentPlaces[kTransposed]); };

/// CuTe has no layout for movmatrix. PTX defines its operand and result as fragments like ldmatrix's.
constexpr auto kTransposeMatrix = [](const auto& lane) { rearrange<2>(lane, kFragmentPlaces[0], kFragmentPlaces[1]); };

struct Shuffle {
  Caller caller;
  unsigned mask;
  std::uint32_t value;
  int bits;
  std::uint32_t result = 0;
};

constexpr auto kShuffle = [](const auto& lane) {
  bool has_one_mask = true;
  for (int i = 1; i < kWarpSize; ++i) has_one_mask = has_one_mask && lane(i).mask == lane(0).mask;
  for (int i = 0; i < kWarpSize; ++i) {
    Shuffle& own = lane(i);
    for (int other = 0; !has_one_mask && other < kWarpSize; ++other) {
      if ((own.mask >> other & 1U) == 0 || lane(other).mask == own.mask) continue;
      fail(own.caller, "the shuffle's mask names a lane that gives another mask");
    }
    own.result = lane(i ^ own.bits).value;
  }
};

struct Product {
  std::array<std::uint16_t, 8> a;
  std::array<std::uint16_t, 4> b;
  std::array<float, 4> c;
};

constexpr auto kMultiply = [](const auto& lane) {
  constexpr int kM = 16, kN = 8, kK = 16;
  const auto widened = [](std::uint32_t bf16) { return std::bit_cast<float>(bf16 << 16U); };
  float a[kM * kK], b[kN * kK], c[kM * kN];
  for (int i = 0; i < kWarpSize; ++i) {
    for (int value = 0; value < 8; ++value) a[kPlacesInA[i][value]] = widened(lane(i).a[value]);
    for (int value = 0; value < 4; ++value) b[kPlacesInB[i][value]] = widened(lane(i).b[value]);
    for (int value = 0; value < 4; ++value) c[kPlacesInC[i][value]] = lane(i).c[value];
  }
  for (int n = 0; n < kN; ++n) {
    for (int k = 0; k < kK; ++k) {
      for (int m = 0; m < kM; ++m) c[m + (kM * n)] += a[m + (kM * k)] * b[n + (kN * k)];
    }
  }
  for (int i = 0; i < kWarpSize; ++i) {
    for (int value = 0; value < 4; ++value) lane(i).c[value] = c[kPlacesInC[i][value]];
  }
  usage().matrix_operations += std::int64_t{2} * kM * kN * kK;
};

}  // namespace

void sync_warp(Place place) {
  Block::running().meet_warp(place, nullptr, [](void* const* /*lanes*/) {
    Block::running().memory.pass_warp_barrier(Block::running().thread() / kWarpSize);
  });
}

std::uint32_t shuffle_xor(unsigned mask, std::uint32_t value, int bits, Place place) {
  const Caller caller{Block::running().thread(), place};
  const unsigned lane = caller.thread % kWarpSize;
  if (bits < 0 || bits >= kWarpSize) fail(caller, "shuffles with a lane outside the warp");
  if ((mask >> lane & 1U) == 0) fail(caller, "the shuffle's mask leaves out its caller");
  if ((mask >> (lane ^ bits) & 1U) == 0) fail(caller, "the shuffle's mask leaves out the lane that it reads");
  return together<kShuffle>(place, Shuffle{caller, mask, value, bits}).result;
}

uint4 load_matrices(const uint4* row, bool transposed, Place place) {
  const Caller caller{Block::running().thread(), place};
  if (!Memory::is_shared(row)) fail(caller, "ldmatrix reads only shared memory");
  std::array<std::uint16_t, 8> values{};
  Block::running().memory.read(caller, row, values.data(), sizeof(values));
  return std::bit_cast<uint4>(transposed ? together<kLoadMatrices<true>>(place, values)
                                         : together<kLoadMatrices<false>>(place, values));
}

std::uint32_t transpose_matrix(std::uint32_t pair, Place place) {
  return std::bit_cast<std::uint32_t>(
      together<kTransposeMatrix>(place, std::bit_cast<std::array<std::uint16_t, 2>>(pair)));
}

float4 mma(uint4 a, uint2 b, float4 c, Place place) {
  const Product own{std::bit_cast<decltype(Product::a)>(a), std::bit_cast<decltype(Product::b)>(b),
                    std::bit_cast<decltype(Product::c)>(c)};
  return std::bit_cast<float4>(together<kMultiply>(place, own).c);
}

}  // namespace keel::emulator
