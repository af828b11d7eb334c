// How the chunked kernels move 16 tokens at a time.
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
/// Of a block with one warp for each 16 channels of a head.
template <int N>
inline constexpr int kThreadsFor = kTilesIn<N> * kWarpSize;

/// On one multiprocessor, these leave each thread 168 registers.
inline constexpr int kResidentWarps = 12;
/// The blocks that have as many warps, or as many as their shared memory allows.
template <int N, class Shared>
inline constexpr int kResidentBlocks =
    std::min<int>(kResidentWarps / kTilesIn<N>, kSharedPerMultiprocessor / sizeof(Shared));

struct ChunkRange {
  int begin, end;
};

/// The chunks of a sequence, cut into segments. All but the last have a multiple of `unit` chunks.
struct Chunks {
  Chunks(const Sequences& shape, std::int64_t segments, int unit = 1)
      : total(static_cast<int>(divide_up(shape.tokens, kTile))),
        per_segment(unit * static_cast<int>(divide_up(total, unit * segments))) {}

  /// Those that block y works on.
  [[nodiscard]] __device__ __forceinline__ ChunkRange own() const {
    const int begin = static_cast<int>(block_index().y) * per_segment;
    return {begin, total - begin < per_segment ? total : begin + per_segment};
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

/// A chunk of one token tensor in shared memory: [16, N] in bf16, which N / 16 warps fetch together. Tokens past the
/// end are zeros.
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

/// Where 16 channels of a chunk lie in any token tensor, for one warp to read or write them.
struct TilePlace {
  /// Of channels 16 i to 16 i + 15.
  template <int N>
  static __device__ __forceinline__ TilePlace of(const Scan& scan, int chunk, int i) {
    return {Piece::at<N>(scan, chunk, HalfRow::row(), start_of(i) + (8 * HalfRow::half()))};
  }
  [[nodiscard]] __device__ __forceinline__ TilePlace moved_by(int tiles) const {
    return {{piece.index + (std::int64_t{2} * tiles), piece.exists}};
  }

  __device__ __forceinline__ void write(BFloat16* tensor, const Tile& a) const {
    const uint4 values = HalfRow::of(pack(a));
    if (piece.exists) store(reinterpret_cast<uint4*>(tensor) + piece.index, values);
  }

  Piece piece;
};

/// A tile of a token tensor in shared memory, which one warp fetches. Tokens past the end are zeros.
class FetchedTile {
 public:
  __device__ __forceinline__ void fetch(const BFloat16* tensor, TilePlace place) {
    copy_async(&pieces_[index(HalfRow::row(), HalfRow::half())],
               reinterpret_cast<const uint4*>(tensor) + place.piece.index, place.piece.exists);
  }
  /// As [token, channel] or [channel, token].
  [[nodiscard]] __device__ __forceinline__ Packed get() const { return load_tile(half_row()); }
  [[nodiscard]] __device__ __forceinline__ Packed transposed() const { return load_tile_transposed(half_row()); }

 private:
  /// Eight lanes fetch into eight different banks, and the same half of eight rows lies in as many.
  static __device__ __forceinline__ int index(int row, int half) {
    return (4 * (row & 7)) + (((2 * half) + (row >> 3)) ^ ((row & 7) >> 1));
  }
  [[nodiscard]] __device__ __forceinline__ const uint4* half_row() const {
    return &pieces_[index(lane_index() & 15, lane_index() >> 4)];
  }

  uint4 pieces_[kWarpSize];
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

  /// The same memory as 16 bytes for each lane, for a tile in another form.
  __device__ __forceinline__ void put_words(uint4 words) {
    store(reinterpret_cast<uint4*>(pairs_) + lane_index(), words);
  }
  [[nodiscard]] __device__ __forceinline__ uint4 words() const { return load(half_row()); }

 private:
  [[nodiscard]] __device__ __forceinline__ const uint4* half_row() const {
    return reinterpret_cast<const uint4*>(pairs_) + lane_index();
  }

  std::uint32_t pairs_[4][kWarpSize];
};

struct StoredSplit {
  __device__ __forceinline__ void put(const Split& a) {
    high.put(a.high);
    low.put(a.low);
  }
  [[nodiscard]] __device__ __forceinline__ Split transposed() const { return {high.transposed(), low.transposed()}; }

  StoredTile high, low;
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

/// An N x N state, in 16 bits for each entry.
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

/// Calls `work(stage, chunk)` for each of one or more chunks, while `fetch(stage, chunk)` brings the next one into the
/// other stage. A barrier of the block comes before each call.
template <class Stage, class Fetch, class Work>
__device__ __forceinline__ void for_each_chunk(ChunkRange chunks, bool descending, Stage (&stages)[2],
                                               const Fetch& fetch, const Work& work) {
  const int count = chunks.end - chunks.begin;
  const int next = descending ? -1 : 1;
  int chunk = descending ? chunks.end - 1 : chunks.begin;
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
