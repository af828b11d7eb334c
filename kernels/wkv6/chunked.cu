// A token reads those of other chunks through two states: F, from the left, and R, from the right. One pass stores R
// for every chunk, and a second carries F and does the rest. Their gradients run the opposite ways, and are treated
// alike: that of F is stored, and that of R carried.
//
// Within a chunk, the decay between two tokens is split at the middle of the smallest aligned block that holds both.
// All pairs whose block has the same size then form one masked product, whose factors never exceed 1.
//
// Warp i works on keys 16 i to 16 i + 15, whose columns of the states it holds, and then on the same values.
#include "kernels/cuda/segments.h"
#include "kernels/wkv6/gpu.h"

namespace keel::kernels::KEEL_GPU {
namespace {

/// The four scans, in the order of the segments' arrays. The even ones run from right to left, and are stored.
enum ScanKind : std::uint8_t { kR, kF, kGradF, kGradR };

template <int N>
struct Arguments : Wkv6Tensors<BFloat16> {
  Arguments(const WkvCall& call, int scans)
      : Wkv6Tensors(call),
        chunks(call.shape, call.plan.segments),
        r_states(static_cast<StoredState<N>*>(call.scratch)) {
    const std::int64_t stored = call.shape.count() * chunks.total;
    grad_f_states = r_states + stored;
    if (call.plan.segments == 1) return;
    segment_states = reinterpret_cast<float*>(r_states + (scans / 2 * stored));
    segment_decays = segment_states + (scans * call.shape.count() * call.plan.segments * N * N);
  }

  Chunks chunks;
  StoredState<N>* r_states;
  StoredState<N>* grad_f_states;
  /// [scans, sequences, segments, N, N] and [scans, sequences, segments, N]. Null if the sequences are not cut.
  float* segment_states = nullptr;
  float* segment_decays = nullptr;
};

template <int N>
__device__ __forceinline__ Tile log_decay(const Panel<N>& w) {
  const Tile raw = unpack(w.tile(warp_index()));
  return -exponential(Tile::of([&](int e) { return capped(raw.at[e]); }));
}

/// The sizes of the halves of a chunk's aligned blocks are 1, 2, 4 and 8.
constexpr int kLevels = 4;

/// The products of the decays of the warp's keys between each token and some border, without the token's own.
struct Decays {
  template <int N>
  explicit __device__ __forceinline__ Decays(const Panel<N>& w) {
    ColumnProducts scan(exponential(log_decay(w)));
#pragma unroll
    for (int level = 0; level < kLevels; ++level) {
      to_middle[level] = pack(where(InSecondHalf{1 << level}, scan.above, scan.below));
      scan.widen(1 << level);
    }
    to_left = pack(scan.above);
    to_right = pack(scan.below);
    whole = scan.all;
  }

  /// Of the token's block at each level.
  Packed to_middle[kLevels];
  /// The ends of the chunk.
  Packed to_left, to_right;
  Tile whole;
};

/// A warp's 16 columns of a state.
template <int N>
struct StateColumns {
  static __device__ __forceinline__ StateColumns entering(const float* segment_states, unsigned scan) {
    StateColumns columns;
    if (segment_states == nullptr) return columns;
    for_each_tile<N>([&](int i) { columns.at[i] = load_floats(segment_states + corner(scan, i), N); });
    return columns;
  }
  static __device__ __forceinline__ std::int64_t corner(unsigned scan, int i) {
    return (((segment_slot(scan) * N) + (kTile * i)) * N) + (kTile * warp_index());
  }

  __device__ __forceinline__ void put(StoredState<N>& state) const {
    for_each_tile<N>([&](int i) { state.at[i][warp_index()].put(pack(at[i])); });
  }
  /// Passes a chunk, whose `keys` have been decayed to its far end.
  __device__ __forceinline__ void advance(const Tile& decay, const Panel<N>& values, const Packed& keys) {
    const Packed columns = transposed(keys);
    for_each_tile<N>([&](int i) { at[i] = product(values.transposed(i), columns, at[i] * decay); });
  }

  Tile at[kTilesIn<N>];
};

template <int N>
struct ScanStage {
  Panel<N> keys, values, w;
};

/// Block z runs stored scan z. With `kSummary` it runs scan z from zero instead, and finds its segment's C and P.
template <int N, bool kSummary>
__global__ void __launch_bounds__(kThreadsFor<N>) wkv6_chunked_scan(Arguments<N> x) {
  const unsigned scan = kSummary ? block_index().z : 2 * block_index().z;
  const bool of_gradient = scan >= kGradF, from_right = scan % 2 == 0;
  auto state = StateColumns<N>::entering(kSummary ? nullptr : x.segment_states, scan);
  Tile total_decay = Tile::filled(1);
  const auto fetch = [&](ScanStage<N>& stage, int chunk) {
    const Piece piece = Panel<N>::piece(x.scan, chunk);
    stage.keys.fetch(of_gradient ? x.in.r : x.in.k, piece);
    stage.values.fetch(of_gradient ? x.grad_y : x.in.v, piece);
    stage.w.fetch(x.in.w, piece);
  };
  for_each_chunk(x.chunks, from_right, shared_memory<ScanStage<N>[2]>(), fetch, [&](ScanStage<N>& stage, int chunk) {
    if constexpr (!kSummary) state.put((of_gradient ? x.grad_f_states : x.r_states)[x.chunks.overall(chunk)]);
    const Decays decays(stage.w);
    const Packed keys = stage.keys.tile(warp_index());
    state.advance(decays.whole, stage.values, from_right ? keys * decays.to_left : keys * decays.to_right);
    total_decay = total_decay * decays.whole;
  });
  if constexpr (kSummary) {
    for_each_tile<N>([&](int i) { store_floats(x.segment_states + state.corner(scan, i), N, state.at[i]); });
    store_floats(x.segment_decays + (segment_slot(scan) * N) + (kTile * warp_index()), 0, total_decay);
  }
}

template <int N>
struct Inputs {
  __device__ __forceinline__ void fetch(const Arguments<N>& x, int chunk, Piece piece) {
    r.fetch(x.in.r, piece);
    k.fetch(x.in.k, piece);
    v.fetch(x.in.v, piece);
    w.fetch(x.in.w, piece);
    r_state.fetch(x.r_states[x.chunks.overall(chunk)]);
  }

  Panel<N> r, k, v, w;
  StoredState<N> r_state;
};

/// The operator on one chunk, for any queries, keys and values. Each warp offers what follows from its keys, and
/// after a barrier gathers all that concerns its values.
template <int N>
struct Exchange {
  /// Puts the queries, decayed to either end of the chunk, in the place of r and k.
  __device__ __forceinline__ void offer(Inputs<N>& in, const Packed& queries, const Packed& keys, const Tile& u,
                                        const Decays& decays, const StateColumns<N>& carried) {
    Tile share = row_sums(unpack(queries) * u * unpack(keys));  // of this, only the diagonal stays
#pragma unroll
    for (int level = 0; level < kLevels; ++level) {
      const Packed& factor = decays.to_middle[level];
      share = where(Across{1 << level}, product(queries * factor, keys * factor), share);
    }
    weights[warp_index()].put(share);
    in.r.replace(queries * decays.to_left);
    in.k.replace(queries * decays.to_right);
    carried.put(left);
  }

  /// The warp's own 16 channels of the result, as [token, value].
  [[nodiscard]] __device__ __forceinline__ Tile gather(const Inputs<N>& in, const Panel<N>& values,
                                                       const StoredState<N>& right) const {
    const int i = warp_index();
    Tile within, from_left, from_right;
    for_each_tile<N>([&](int j) {
      within = within + weights[j].get();
      from_left = product(in.r.tile(j), left.at[i][j].get(), from_left);
      from_right = product(in.k.tile(j), right.at[i][j].get(), from_right);
    });
    return product(pack(within), values.transposed(i), from_left + from_right);
  }

  /// Each warp's share of the token-by-token weights.
  StoredSums weights[kTilesIn<N>];
  StoredState<N> left;
};

template <class Stage, int N>
struct Shared {
  Stage stages[2];
  Exchange<N> exchange;
};

template <int N>
__device__ __forceinline__ Tile bonus_of(const Arguments<N>& x) {
  return load_floats(x.in.u + (x.scan.head() * N) + (kTile * warp_index()), 0);
}

template <int N>
__global__ void __launch_bounds__(kThreadsFor<N>) wkv6_chunked_forward(Arguments<N> x) {
  auto& shared = shared_memory<Shared<Inputs<N>, N>>();
  const Tile u = bonus_of(x);
  auto f = StateColumns<N>::entering(x.segment_states, kF);
  const auto fetch = [&](Inputs<N>& in, int chunk) { in.fetch(x, chunk, Panel<N>::piece(x.scan, chunk)); };
  for_each_chunk(x.chunks, /*descending=*/false, shared.stages, fetch, [&](Inputs<N>& in, int chunk) {
    const Packed r = in.r.tile(warp_index()), k = in.k.tile(warp_index());
    const Decays decays(in.w);
    shared.exchange.offer(in, r, k, u, decays, f);
    f.advance(decays.whole, in.v, k * decays.to_right);
    sync_block();
    Output<N>(x.scan, chunk).write(x.y, shared.exchange.gather(in, in.v, in.r_state));
  });
}

template <int N>
struct BackwardInputs : Inputs<N> {
  Panel<N> grad_y;
  StoredState<N> grad_f;
};

/// The gradients of a warp's r, k and log-decay, gathered from each use of r and k under a product of decays.
struct KeyGradients {
  /// `of_r` and `of_k` are the gradients of r * factor and k * factor. Token t's factor holds the decay of token m
  /// where `spans(m, t)`.
  template <class Spans>
  __device__ __forceinline__ void add(const Packed& factor, const Tile& of_r, const Tile& of_k, const Spans& spans) {
    const Packed to_r = pack(of_r) * factor, to_k = pack(of_k) * factor;
    // On tensor cores, a sum takes 2 instructions instead of 16.
    grad_r = product(to_r, identity(), grad_r);
    grad_k = product(to_k, identity(), grad_k);
    grad_log = product(where(spans, ones()), transposed((r * to_r) + (k * to_k)), grad_log);
  }

  /// The pairs of which a token lies outside the chunk. `grad_right` is the gradient of R.
  template <int N>
  __device__ __forceinline__ void add_across(const BackwardInputs<N>& in, const Decays& decays,
                                             const StateColumns<N>& f, const StateColumns<N>& grad_right) {
    const int j = warp_index();
    Tile r_left, k_left, r_right, k_right, passing;
    for_each_tile<N>([&](int i) {
      const Packed grad_y = in.grad_y.tile(i), v = in.v.tile(i);
      const Packed f_tile = transposed(pack(f.at[i])), grad_f_tile = in.grad_f.at[i][j].transposed();
      const Packed r_tile = in.r_state.at[i][j].transposed(), grad_r_tile = transposed(pack(grad_right.at[i]));
      r_left = product(grad_y, f_tile, r_left);
      k_left = product(v, grad_r_tile, k_left);
      r_right = product(grad_y, r_tile, r_right);
      k_right = product(v, grad_f_tile, k_right);
      passing = product(grad_f_tile, f_tile, product(grad_r_tile, r_tile, passing));
    });
    // On its diagonal, `passing` has the pairs that lie on either side of the whole chunk.
    grad_log = product(ones(), where(Diagonal{}, pack(passing * decays.whole)), grad_log);
    add(decays.to_left, r_left, k_left, [](int m, int t) { return m < t; });
    add(decays.to_right, r_right, k_right, [](int m, int t) { return m > t; });
  }

  /// The pairs of two tokens of the chunk, given the gradient of the weights, [t, s].
  __device__ __forceinline__ void add_within(Decays decays, const Packed& grad_weights) {
    const Packed mirrored = transposed(grad_weights);
// Unrolled, the levels would be interleaved until the registers spill. So the factors move up a queue.
#pragma unroll 1
    for (int size = 1; size < kTile; size *= 2) {
      const Packed factor = decays.to_middle[0];
#pragma unroll
      for (int level = 1; level < kLevels; ++level) decays.to_middle[level - 1] = decays.to_middle[level];
      add(factor, product(where(Across{size}, grad_weights), transposed(k * factor)),
          product(where(Across{size}, mirrored), transposed(r * factor)),
          [=](int m, int t) { return (m ^ t) < size && ((t & size) != 0 ? m < t : m > t); });
    }
  }

  Packed r, k;
  Tile grad_r, grad_k, grad_log;
};

template <int N>
__global__ void __launch_bounds__(kThreadsFor<N>) wkv6_chunked_backward(Arguments<N> x) {
  auto& shared = shared_memory<Shared<BackwardInputs<N>, N>>();

  const int j = warp_index();
  const Tile u = bonus_of(x);
  Tile grad_u;
  auto f = StateColumns<N>::entering(x.segment_states, kF);
  auto grad_right = StateColumns<N>::entering(x.segment_states, kGradR);
  const auto fetch = [&](BackwardInputs<N>& in, int chunk) {
    const Piece piece = Panel<N>::piece(x.scan, chunk);
    in.fetch(x, chunk, piece);
    in.grad_y.fetch(x.grad_y, piece);
    in.grad_f.fetch(x.grad_f_states[x.chunks.overall(chunk)]);
  };
  for_each_chunk(x.chunks, /*descending=*/false, shared.stages, fetch, [&](BackwardInputs<N>& in, int chunk) {
    const Decays decays(in.w);
    const Output<N> output(x.scan, chunk);
    KeyGradients keys{in.r.tile(j), in.k.tile(j), {}, {}, {}};
    keys.add_across(in, decays, f, grad_right);
    Tile grad_weights;
    for_each_tile<N>([&](int i) { grad_weights = product(in.grad_y.tile(i), in.v.tile(i), grad_weights); });
    const Tile of_bonus = row_sums(where(Diagonal{}, grad_weights));
    keys.add_within(decays, pack(grad_weights));
    output.write(x.grad.w, keys.grad_log * log_decay(in.w));

    // Read again, or the compiler would keep all their products from above in registers.
    const Packed r = in.r.tile(j), k = in.k.tile(j);
    output.write(x.grad.r, keys.grad_r + (of_bonus * u * unpack(k)));
    output.write(x.grad.k, keys.grad_k + (of_bonus * u * unpack(r)));
    grad_u = grad_u + (of_bonus * unpack(r) * unpack(k));

    // v's gradient is the operator itself, applied to y's gradient with r and k exchanged.
    shared.exchange.offer(in, k, r, u, decays, grad_right);
    f.advance(decays.whole, in.v, k * decays.to_right);
    grad_right.advance(decays.whole, in.grad_y, r * decays.to_right);
    sync_block();
    output.write(x.grad.v, shared.exchange.gather(in, in.grad_y, in.grad_f));
  });
  const std::int64_t row = (std::int64_t{block_index().y} * block_count().x) + block_index().x;
  store_floats(x.grad.u + (row * N) + (kTile * j), 0, ColumnSums::whole(grad_u).all);
}

WkvPlan plan(const Sequences& shape, int multiprocessors) {
  const std::int64_t segments = count_segments(shape, multiprocessors);
  const std::int64_t tensor = values_in(shape) * 2;
  const std::int64_t stored = stored_states_bytes(shape);
  const std::int64_t per_scan = segment_states_bytes(shape, segments) / shape.head_size * (shape.head_size + 1);
  return {.segments = segments,
          .forward_scratch_bytes = stored + (2 * per_scan),
          .backward_scratch_bytes = (2 * stored) + (4 * per_scan),
          .forward_traffic_bytes = (8 * tensor) + (2 * stored),
          .backward_traffic_bytes = (15 * tensor) + (4 * stored)};
}

template <bool kBackward>
void run(const WkvCall& call) {
  constexpr int kScans = kBackward ? 4 : 2;
  with_head_size(call.shape, [&]<int N>() {
    const Arguments<N> x(call, kScans);
    const auto blocks = [&](int scans) { return dim3(call.shape.count(), call.plan.segments, scans); };
    if (call.plan.segments > 1) {
      launch<ScanStage<N>[2]>(wkv6_chunked_scan<N, true>, blocks(kScans), kThreadsFor<N>, call.stream, x);
      carry_across_segments(call, {.states = x.segment_states,
                                   .transitions = x.segment_decays,
                                   .diagonal = true,
                                   .scans = kScans,
                                   .descending = true});
    }
    launch<ScanStage<N>[2]>(wkv6_chunked_scan<N, false>, blocks(kScans / 2), kThreadsFor<N>, call.stream, x);
    if constexpr (kBackward) {
      launch<Shared<BackwardInputs<N>, N>>(wkv6_chunked_backward<N>, blocks(1), kThreadsFor<N>, call.stream, x);
    } else {
      launch<Shared<Inputs<N>, N>>(wkv6_chunked_forward<N>, blocks(1), kThreadsFor<N>, call.stream, x);
    }
  });
}

}  // namespace

WkvKernel wkv6_chunked() {
  return {6, "chunked", kOldestForChunked, kChunkedElements, chunked_tolerance, plan, run<false>, run<true>};
}

}  // namespace keel::kernels::KEEL_GPU
