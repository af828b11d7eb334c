// A block works on a span at a time, with one warp for each chunk, and reads each token once. The columns of a state
// are independent, so it takes 16 keys at a time, and only those columns of every chunk's states are in shared memory.
// Two scans make them, side by side and in opposite directions, each with one warp for every 16 values.
#pragma once

#include "kernels/wkv6/borders.h"
#include "kernels/wkv6/gpu.h"

namespace keel::kernels::KEEL_GPU::wkv6 {

inline constexpr int kSpanThreads = kSpan * kWarpSize;
/// For launch bounds. Two blocks on a multiprocessor would leave each thread 128 registers, with which it spills.
inline constexpr int kResidentSpans = 1;

struct SpanArguments : Wkv6Tensors<BFloat16> {
  Chunks chunks;
  /// Of each scan. The first is over k and v. So is the second in forward, and in backward it is over r and y's
  /// gradient.
  Borders first, second;
};

template <int N, bool kBackward>
struct SharedChunk {
  /// v, and in backward y's gradient.
  FetchedTile values[kBackward ? 2 : 1][kTilesIn<N>];
  /// Those that come next.
  FetchedTile r, k, w;
  /// For each scan: the keys, decayed to the end at which it leaves the chunk, and the state with which it enters.
  StoredTile keys[2], states[2][kTilesIn<N>];
  float decay[kTile];
};

template <int N, bool kBackward>
struct SharedSpan {
  SharedChunk<N, kBackward> chunks[kSpan];
  float u[N];
  /// Each warp's share.
  float grad_u[kBackward ? kSpan : 1][N];
};

/// 16 keys of a chunk.
struct Keys {
  Packed r, k, w;
};

/// A thread's way through the spans of its block's segment.
template <int N, bool kBackward>
class Spans {
 public:
  explicit __device__ __forceinline__ Spans(const SpanArguments& x) : x_(x), rest_(x.chunks.own()) {
    if (has_chunk()) fetch_keys(TilePlace::of<N>(x.scan, chunk(), 0));
    if (scans() && (kBackward || scan_index() == 0)) {
      for_each_tile<N>([&](int j) { carried_[j] = borders().template entering_segment<N>(kFromLeft, rows(), j); });
    }
    if (thread_index() < N) {
      store(&shared().u[thread_index()], load(x.in.u + x.scan.head_offset<N>() + thread_index()));
    }
  }

  static __device__ __forceinline__ auto& shared() { return shared_memory<SharedSpan<N, kBackward>>(); }
  static __device__ __forceinline__ auto& own() { return shared().chunks[warp_index()]; }
  static __device__ __forceinline__ Tile bonus(int j) { return load_floats(shared().u + start_of(j), 0); }

  /// Calls `work(place)` for each span, once the warp's values are there. `place` is that of its first 16 channels.
  template <class Work>
  __device__ __forceinline__ void for_each(const Work& work) {
#pragma unroll 1
    for (; rest_.begin < rest_.end; rest_.begin += kSpan) {
      const auto place = TilePlace::of<N>(x_.scan, chunk(), 0);
      sync_warp();
      for_each_tile<N>([&](int i) {
        if (!has_chunk()) return;
        own().values[0][i].fetch(x_.in.v, place.moved_by(i));
        if constexpr (kBackward) own().values[1][i].fetch(x_.grad_y, place.moved_by(i));
      });
      wait_for_copies();
      sync_block();
      work(place);
    }
  }

  /// In a short span, some warps have none. They still scan.
  [[nodiscard]] __device__ __forceinline__ bool has_chunk() const { return chunk() < rest_.end; }

  /// Returns keys 16 j to 16 j + 15, and starts to fetch those that follow, in this span or the next.
  [[nodiscard]] __device__ __forceinline__ Keys take_keys(TilePlace place, int j) const {
    wait_for_copies();
    sync_warp();
    const Keys keys{own().r.get(), own().k.get(), own().w.get()};
    sync_warp();
    if (j + 1 < kTilesIn<N>) {
      fetch_keys(place.moved_by(j + 1));
    } else if (chunk() + kSpan < rest_.end) {
      fetch_keys(TilePlace::of<N>(x_.scan, chunk() + kSpan, 0));
    }
    return keys;
  }

  /// Turns every chunk's `keys` and `decay` into its `states`, for keys 16 j to 16 j + 15. The scan `from_left` goes on
  /// from the last span, and must be run once for each j in turn. The other starts from the stored border.
  __device__ __forceinline__ void scan(int j, int from_left) {
    const bool ascends = scan_index() == from_left;
    const int span = rest_.begin / kSpan;
    Packed border{};
    if (scans() && !ascends && span < x_.first.per_sequence) {
      border.pairs = load(borders().template tile<N>(span, rows(), j));
    }
    sync_block();
    if (scans()) {
      const Tile leaving = pass_chunks(ascends ? carried_[0] : unpack(border), ascends);
      if (ascends) {
        // Registers cannot be indexed by j, so the tiles move up a queue.
        for_each_tile<N>([&](int i) { carried_[i] = i + 1 < kTilesIn<N> ? carried_[(i + 1) % kTilesIn<N>] : leaving; });
      }
    }
    sync_block();
  }

 private:
  static_assert(2 * kTilesIn<N> <= kSpan);
  static __device__ __forceinline__ bool scans() { return scan_index() < 2; }
  static __device__ __forceinline__ int scan_index() { return warp_index() / kTilesIn<N>; }
  /// Which 16 rows of its scan's state the warp holds.
  static __device__ __forceinline__ int rows() { return warp_index() % kTilesIn<N>; }

  [[nodiscard]] __device__ __forceinline__ int chunk() const { return rest_.begin + warp_index(); }
  [[nodiscard]] __device__ __forceinline__ Borders borders() const {
    Borders chosen = x_.first;
    if (scan_index() == 1) chosen = x_.second;
    return chosen;
  }

  __device__ __forceinline__ void fetch_keys(TilePlace place) const {
    own().r.fetch(x_.in.r, place);
    own().k.fetch(x_.in.k, place);
    own().w.fetch(x_.in.w, place);
  }

  [[nodiscard]] __device__ __forceinline__ Tile pass_chunks(Tile state, bool ascends) const {
    const int count = rest_.end - rest_.begin < kSpan ? rest_.end - rest_.begin : kSpan;
#pragma unroll 1
    for (int turn = 0; turn < count; ++turn) {
      auto& passed = shared().chunks[ascends ? turn : count - 1 - turn];
      const Packed values = passed.values[kBackward ? scan_index() : 0][rows()].transposed();
      const Packed keys = passed.keys[scan_index()].transposed();
      const Tile decay = load_floats(passed.decay, 0);
      passed.states[scan_index()][rows()].put(pack(state));
      state = product(values, keys, state * decay);
    }
    return state;
  }

  const SpanArguments& x_;
  /// From the current span on.
  ChunkRange rest_;
  /// The warp's rows of the state that it carries from the left.
  Tile carried_[kTilesIn<N>];
};

}  // namespace keel::kernels::KEEL_GPU::wkv6
