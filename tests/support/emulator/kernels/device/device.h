// Takes the place of kernels/device/device.h, which says what each function does.
#pragma once

#include <cuda_runtime_api.h>
#include <vector_functions.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "support/emulator/block.h"
#include "support/emulator/warp.h"

#define KEEL_GPU emulated
#define __launch_bounds__(...)  // NOLINT(bugprone-reserved-identifier): CUDA's own name
#undef __maxnreg__
#define __maxnreg__(...)  // NOLINT(bugprone-reserved-identifier)

namespace keel::kernels::emulated {

using emulator::Block;
using emulator::Place;

inline constexpr int kSharedPerMultiprocessor = 100 * 1024;

inline int thread_index() { return Block::running().thread(); }
inline uint3 block_index() { return Block::running().index; }
inline dim3 block_count() { return Block::running().count; }

inline void sync_block(Place place = Place::current()) { Block::running().sync(place); }
inline void sync_warp(Place place = Place::current()) { emulator::sync_warp(place); }

template <class T>
T shuffle_xor(unsigned mask, T value, int bits, Place place = Place::current()) {
  return std::bit_cast<T>(emulator::shuffle_xor(mask, std::bit_cast<std::uint32_t>(value), bits, place));
}

template <class Shared>
Shared& shared_memory() {
  return *static_cast<Shared*>(emulator::Memory::shared_address());
}

template <class T>
T load(const T* from, Place place = Place::current()) {
  T value;
  Block::running().memory.read({thread_index(), place}, from, &value, sizeof(T));
  return value;
}

template <class T>
void store(T* to, T value, Place place = Place::current()) {
  Block::running().memory.write({thread_index(), place}, to, &value, sizeof(T));
}

inline void copy_async(uint4* to, const uint4* from, bool wanted, Place place = Place::current()) {
  Block::running().memory.start_copy({thread_index(), place}, to, from, wanted);
}

inline void wait_for_copies() { Block::running().memory.finish_copies(thread_index()); }

template <bool kTransposed>
uint4 load_matrices(const uint4* row, Place place = Place::current()) {
  return emulator::load_matrices(row, kTransposed, place);
}

inline std::uint32_t transpose_matrix(std::uint32_t pair, Place place = Place::current()) {
  return emulator::transpose_matrix(pair, place);
}

inline float4 mma(uint4 a, uint2 b, float4 c, Place place = Place::current()) { return emulator::mma(a, b, c, place); }

inline float flushed(float x) { return std::abs(x) < std::numeric_limits<float>::min() ? 0 : x; }
inline float fast_exp2(float x) { return flushed(std::exp2(x)); }
inline float fast_reciprocal(float x) { return flushed(1 / flushed(x)); }
inline float inverse_root(float x) { return 1 / std::sqrt(flushed(x)); }

template <class Shared, class Arguments>
void launch(void (*kernel)(Arguments), dim3 blocks, int threads, void* stream, Arguments arguments) {
  emulator::launch([&] { kernel(arguments); }, blocks, threads, sizeof(Shared), stream);
}

}  // namespace keel::kernels::emulated
