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

/// For each token, the decay from there to the middle of its block, whose halves have `size` tokens.
__device__ __forceinline__ Tile to_middle(const ColumnProducts& decay, int size) {
  return where([=](int t, int /*key*/) { return (t & size) != 0; }, decay.above, decay.below);
}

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
    const auto decay = ColumnProducts::whole(exponential(log_decay(stage.w)));
    const Tile to_far_end = where([&](int, int) { return from_right; }, decay.above, decay.below);
    state.advance(decay.all, stage.values, pack(unpack(stage.keys.tile(warp_index())) * to_far_end));
    total_decay = total_decay * decay.all;
  });
  if constexpr (kSummary) {
    for_each_tile<N>([&](int i) { store_floats(x.segment_states + state.corner(scan, i), N, state.at[i]); });
    store_floats(x.segment_decays + (segment_slot(scan) * N) + (kTile * warp_index()), 0, total_decay);
  }
}

/// What the warps find for their keys, and need of each other's for their values.
template <int N>
struct Exchange {
  /// The warp's own 16 channels of y or of v's gradient, as [token, value]. `to_left` and `to_right` hold the queries,
  /// decayed to either end of the chunk.
  [[nodiscard]] __device__ __forceinline__ Tile gather(const Panel<N>& values, const Panel<N>& to_left,
                                                       const Panel<N>& to_right, const StoredState<N>& right) const {
    const int i = warp_index();
    const Packed own = values.transposed(i);
    Tile within, from_left, from_right;
    for_each_tile<N>([&](int j) {
      within = product(weights[j].get(), own, within);
      from_left = product(to_left.tile(j), left.at[i][j].get(), from_left);
      from_right = product(to_right.tile(j), right.at[i][j].get(), from_right);
    });
    return within + from_left + from_right;
  }

  /// Each warp's share of the token-by-token weights.
  StoredTile weights[kTilesIn<N>];
  StoredState<N> left;
};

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
  Exchange<N>& exchange = shared.exchange;
  const int j = warp_index();
  const Tile u = bonus_of(x);
  auto f = StateColumns<N>::entering(x.segment_states, kF);
  const auto fetch = [&](Inputs<N>& in, int chunk) { in.fetch(x, chunk, Panel<N>::piece(x.scan, chunk)); };
  for_each_chunk(x.chunks, /*descending=*/false, shared.stages, fetch, [&](Inputs<N>& in, int chunk) {
    const Tile r = unpack(in.r.tile(j)), k = unpack(in.k.tile(j));
    ColumnProducts decay(exponential(log_decay(in.w)));
    Tile weights = product(pack(r * u), pack(k));  // only the diagonal stays
#pragma unroll
    for (int size = 1; size < kTile; size *= 2) {
      const Tile factor = to_middle(decay, size);
      weights = where(Across{size}, product(pack(r * factor), pack(k * factor)), weights);
      decay.widen(size);
    }
    exchange.weights[j].put(pack(weights));
    in.r.replace(pack(r * decay.above));
    in.k.replace(pack(r * decay.below));
    f.put(exchange.left);
    f.advance(decay.all, in.v, pack(k * decay.below));
    sync_block();
    Output<N>(x.scan, chunk).write(x.y, exchange.gather(in.v, in.r, in.k, in.r_state));
  });
}

template <int N>
struct BackwardInputs : Inputs<N> {
  Panel<N> grad_y;
  StoredState<N> grad_f;
};

/// Gathers the gradients of a warp's r, k and log-decay from each use of r and k under a product of decays.
struct KeyGradients {
  /// `r_factor` and `k_factor` are the gradients of r * factor and k * factor. Token t's factor holds the decay of
  /// token m where `spans(m, t)`.
  template <class Spans>
  __device__ __forceinline__ void add(const Tile& factor, const Tile& r_factor, const Tile& k_factor,
                                      const Spans& spans) {
    const Tile of_r = r_factor * factor, of_k = k_factor * factor;
    grad_r = grad_r + of_r;
    grad_k = grad_k + of_k;
    grad_log = product(where(spans, ones()), transposed(pack((r * of_r) + (k * of_k))), grad_log);
  }

  Tile r, k;
  Tile grad_r, grad_k, grad_log;
};

template <int N>
__global__ void __launch_bounds__(kThreadsFor<N>) wkv6_chunked_backward(Arguments<N> x) {
  auto& shared = shared_memory<Shared<BackwardInputs<N>, N>>();
  const int j = warp_index();
  const Tile u = bonus_of(x);
  Tile grad_u;
  auto f = StateColumns<N>::entering(x.segment_states, kF);
  auto grad_r_state = StateColumns<N>::entering(x.segment_states, kGradR);
  const auto fetch = [&](BackwardInputs<N>& in, int chunk) {
    const Piece piece = Panel<N>::piece(x.scan, chunk);
    in.fetch(x, chunk, piece);
    in.grad_y.fetch(x.grad_y, piece);
    in.grad_f.fetch(x.grad_f_states[x.chunks.overall(chunk)]);
  };
  for_each_chunk(x.chunks, /*descending=*/false, shared.stages, fetch, [&](BackwardInputs<N>& in, int chunk) {
    Tile sum;
    for_each_tile<N>([&](int i) { sum = product(in.grad_y.tile(i), in.v.tile(i), sum); });
    const Packed grad_weights = pack(sum), grad_weights_transposed = transposed(grad_weights);

    const Tile r = unpack(in.r.tile(j)), k = unpack(in.k.tile(j));
    const Tile of_bonus = product(where(Diagonal{}, grad_weights), ones());
    KeyGradients keys{r, k, of_bonus * u * k, of_bonus * u * r, {}};
    grad_u = grad_u + (of_bonus * r * k);

    ColumnProducts decay(exponential(log_decay(in.w)));
    Tile weights_transposed = product(pack(k), pack(r * u));  // only the diagonal stays
#pragma unroll
    for (int size = 1; size < kTile; size *= 2) {
      const Tile factor = to_middle(decay, size);
      const Packed r_decayed = pack(r * factor), k_decayed = pack(k * factor);
      weights_transposed = where(Across{size}, product(k_decayed, r_decayed), weights_transposed);
      keys.add(factor, product(where(Across{size}, grad_weights), transposed(k_decayed)),
               product(where(Across{size}, grad_weights_transposed), transposed(r_decayed)),
               [=](int m, int t) { return (m ^ t) < size && ((t & size) != 0 ? m < t : m > t); });
      decay.widen(size);
    }
    shared.exchange.weights[j].put(pack(weights_transposed));
    grad_r_state.put(shared.exchange.left);

    // On its diagonal, `passing` sums the pairs of tokens that lie on either side of the whole chunk.
    Tile r_left, k_left, r_right, k_right, passing;
    for_each_tile<N>([&](int i) {
      const Packed grad_y = in.grad_y.tile(i), v = in.v.tile(i);
      const Packed left = transposed(pack(f.at[i])), grad_right = transposed(pack(grad_r_state.at[i]));
      const Packed right = in.r_state.at[i][j].transposed(), grad_left = in.grad_f.at[i][j].transposed();
      r_left = product(grad_y, left, r_left);
      k_left = product(v, grad_right, k_left);
      r_right = product(grad_y, right, r_right);
      k_right = product(v, grad_left, k_right);
      passing = product(grad_left, left, product(grad_right, right, passing));
    });
    keys.add(decay.above, r_left, k_left, [](int m, int t) { return m < t; });
    keys.add(decay.below, r_right, k_right, [](int m, int t) { return m > t; });
    const Tile grad_log = product(ones(), where(Diagonal{}, pack(passing * decay.all)), keys.grad_log);

    const Output<N> output(x.scan, chunk);
    output.write(x.grad.r, keys.grad_r);
    output.write(x.grad.k, keys.grad_k);
    output.write(x.grad.w, grad_log * log_decay(in.w));
    const Packed k_to_right = pack(k * decay.below);
    in.r.replace(pack(k * decay.above));
    in.k.replace(k_to_right);
    f.advance(decay.all, in.v, k_to_right);
    grad_r_state.advance(decay.all, in.grad_y, pack(r * decay.below));
    sync_block();
    output.write(x.grad.v, shared.exchange.gather(in.grad_y, in.r, in.k, in.grad_f));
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
