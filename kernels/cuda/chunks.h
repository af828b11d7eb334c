// How the chunked kernels move 16 tokens at a time. A block has one warp for each 16 channels of a head.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/cuda/tiles.h"

namespace keel::kernels::KEEL_GPU {

inline constexpr int kOldestForChunked = 80;
inline constexpr std::array kChunkedElements{Element::kBFloat16};

/// Each rounding to bf16 on the way costs 2e-3.
inline double chunked_tolerance(Element /*element*/) { return 1e-2; }

template <int N>
inline constexpr int kTilesIn = N / kTile;
template <int N>
inline constexpr int kThreadsFor = kTilesIn<N> * kWarpSize;

/// On one multiprocessor, these leave each thread 168 registers.
inline constexpr int kResidentWarps = 12;
/// The blocks that have as many warps, or as many as their shared memory allows.
template <int N, class Shared>
inline constexpr int kResidentBlocks =
    std::min<int>(kResidentWarps / kTilesIn<N>, kSharedPerMultiprocessor / sizeof(Shared));

/// The chunks of one sequence that block y works on.
struct Chunks {
  Chunks(const Sequences& shape, std::int64_t segments)
      : total(static_cast<int>(divide_up(shape.tokens, kTile))),
        per_segment(static_cast<int>(divide_up(total, segments))) {}

  [[nodiscard]] __device__ __forceinline__ int first() const { return static_cast<int>(block_index().y) * per_segment; }
  [[nodiscard]] __device__ __forceinline__ int count() const {
    return total - first() < per_segment ? total - first() : per_segment;
  }
  /// A chunk's number among those of all sequences.
  [[nodiscard]] __device__ __forceinline__ std::int64_t overall(int chunk) const {
    return (std::int64_t{block_index().x} * total) + chunk;
  }

  int total, per_segment;
};

/// One thread's 16 bytes of a chunk, at the same place in any token tensor.
struct Piece {
  template <int N>
  static __device__ __forceinline__ Piece at(const Scan& scan, int chunk, int token, int channel) {
    const int step = (chunk * kTile) + token;
    return {(scan.offset<N>(step < scan.tokens ? step : 0) + channel) >> 3, step < scan.tokens};
  }

  /// In pieces. Given an offset in elements, nvcc loses sight of the alignment and splits each store in four.
  std::int64_t index;
  bool exists;
};

/// A chunk of one token tensor in shared memory: [16, N] in bf16. Tokens past the end are zeros.
template <int N>
class Panel {
 public:
  /// What this thread fetches.
  static __device__ __forceinline__ Piece piece(const Scan& scan, int chunk) {
    return Piece::at<N>(scan, chunk, thread_index() / kPieces, thread_index() % kPieces * 8);
  }
  __device__ __forceinline__ void fetch(const BFloat16* tensor, Piece piece) {
    copy_async(&pieces_[index(thread_index() / kPieces, thread_index() % kPieces)],
               reinterpret_cast<const uint4*>(tensor) + piece.index, piece.exists);
  }

  /// Channels 16 i to 16 i + 15, as [token, channel] or [channel, token].
  [[nodiscard]] __device__ __forceinline__ Packed tile(int i) const { return load_tile(half_row(i)); }
  [[nodiscard]] __device__ __forceinline__ Packed transposed(int i) const { return load_tile_transposed(half_row(i)); }

  /// Replaces the warp's own tile, which no other warp may be reading.
  __device__ __forceinline__ void replace(const Packed& a) {
    const auto put = [&](int e, std::uint32_t pair) {
      uint4* piece = &pieces_[index(row_of(e), (2 * warp_index()) + (e / 4))];
      store(reinterpret_cast<std::uint32_t*>(piece) + (lane_index() & 3), pair);
    };
    sync_warp();
    put(0, a.pairs.x);
    put(2, a.pairs.y);
    put(4, a.pairs.z);
    put(6, a.pairs.w);
  }

 private:
  static constexpr int kPieces = N / 8;

  /// Each row's pieces are permuted, so that the same piece of eight rows lies in eight different banks.
  static __device__ __forceinline__ int index(int row, int piece) {
    return (row * kPieces) + (piece ^ ((row & 7) * kPieces >> 3));
  }
  [[nodiscard]] __device__ __forceinline__ const uint4* half_row(int i) const {
    return &pieces_[index(lane_index() & 15, (2 * i) + (lane_index() >> 4))];
  }

  uint4 pieces_[kTile * kPieces];
};

/// Writes the warp's own 16 channels of a chunk to token tensors.
template <int N>
class Output {
 public:
  __device__ __forceinline__ Output(const Scan& scan, int chunk)
      : piece_(Piece::at<N>(scan, chunk, HalfRow::row(), start_of(warp_index()) + (8 * HalfRow::half()))) {}

  __device__ __forceinline__ void write(BFloat16* tensor, const Tile& a) const {
    const uint4 values = HalfRow::of(pack(a));
    if (piece_.exists) store(reinterpret_cast<uint4*>(tensor) + piece_.index, values);
  }

 private:
  Piece piece_;
};

/// A bf16 tile in memory, quarter by quarter. Any warp can put it, and from shared memory get it either way round.
class alignas(uint4) StoredTile {
 public:
  __device__ __forceinline__ void put(const Packed& a) {
    store(&pairs_[0][lane_index()], a.pairs.x);
    store(&pairs_[1][lane_index()], a.pairs.y);
    store(&pairs_[2][lane_index()], a.pairs.z);
    store(&pairs_[3][lane_index()], a.pairs.w);
  }
  [[nodiscard]] __device__ __forceinline__ Packed get() const { return load_tile(half_row()); }
  [[nodiscard]] __device__ __forceinline__ Packed transposed() const { return load_tile_transposed(half_row()); }

 private:
  [[nodiscard]] __device__ __forceinline__ const uint4* half_row() const {
    return reinterpret_cast<const uint4*>(pairs_) + lane_index();
  }

  std::uint32_t pairs_[4][kWarpSize];
};

/// An fp32 tile in shared memory.
class StoredSums {
 public:
  __device__ __forceinline__ void put(const Tile& a) {
    store(&halves_[0][lane_index()], a.left());
    store(&halves_[1][lane_index()], a.right());
  }
  [[nodiscard]] __device__ __forceinline__ Tile get() const {
    return Tile::of_halves(load(&halves_[0][lane_index()]), load(&halves_[1][lane_index()]));
  }

 private:
  float4 halves_[2][kWarpSize];
};

/// An N x N state in bf16.
template <int N>
struct StoredState {
  /// From global to shared memory.
  __device__ __forceinline__ void fetch(const StoredState& from) {
#pragma unroll
    for (int i = 0; i < kTilesIn<N>; ++i) {
      const int piece = (i * kThreadsFor<N>)+thread_index();
      copy_async(reinterpret_cast<uint4*>(this) + piece, reinterpret_cast<const uint4*>(&from) + piece, true);
    }
  }

  /// [value][key]
  StoredTile at[kTilesIn<N>][kTilesIn<N>];
};

/// The bytes of a StoredState for every chunk of every sequence.
constexpr std::int64_t stored_states_bytes(const Sequences& shape) {
  return shape.count() * divide_up(shape.tokens, kTile) * shape.head_size * shape.head_size * 2;
}

/// Calls `work(stage, chunk)` for each of the block's chunks, while `fetch(stage, chunk)` brings the next one into the
/// other stage. A barrier of the block comes before each call.
template <class Stage, class Fetch, class Work>
__device__ __forceinline__ void for_each_chunk(const Chunks& chunks, bool descending, Stage (&stages)[2],
                                               const Fetch& fetch, const Work& work) {
  const int count = chunks.count();
  const int next = descending ? -1 : 1;
  int chunk = chunks.first() + (descending ? count - 1 : 0);
  fetch(stages[0], chunk);
  int turn = 0;
#pragma unroll 1
  do {
    wait_for_copies();
    sync_block();
    if (turn + 1 < count) fetch(stages[(turn + 1) & 1], chunk + next);
    work(stages[turn & 1], chunk);
    chunk += next;
  } while (++turn < count);
}

/// Calls `visit(i)` for each tile of a head. The loop is unrolled, so that `i` can index registers.
template <int N, class Visit>
__device__ __forceinline__ void for_each_tile(const Visit& visit) {
#pragma unroll
  for (int i = 0; i < kTilesIn<N>; ++i) visit(i);
}

}  // namespace keel::kernels::KEEL_GPU
