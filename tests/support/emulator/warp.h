// The instructions that a warp's 32 lanes execute together. Only sync_warp orders their accesses to memory.
#pragma once

#include <vector_types.h>

#include <cstdint>

#include "support/emulator/fault.h"

namespace keel::emulator {

void sync_warp(Place place);
std::uint32_t shuffle_xor(unsigned mask, std::uint32_t value, int bits, Place place);
uint4 load_matrices(const uint4* row, bool transposed, Place place);
std::uint32_t transpose_matrix(std::uint32_t pair, Place place);
float4 mma(uint4 a, uint2 b, float4 c, Place place);

}  // namespace keel::emulator
