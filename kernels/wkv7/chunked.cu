// With a chunk's tokens as rows, p_t the product of its decays up to t, and S the state that enters it:
//   R = r p_t,   A = a p_{t-1},   K = k / p_t,   B = b / p_t
//   X = A S^T + stril(A K^T) V,   Z = (I - stril(A B^T))^-1 X
//   Y = R S^T + tril(R B^T) Z + tril(R K^T) V,   S' = (S + Z^T B + V^T K) p_last
// Warp i first scales keys 16 i to 16 i + 15 for all, and then works on the same values, whose rows of the state it
// holds. Every warp computes the token-by-token matrices for itself, which costs less than a barrier.
#include "kernels/cuda/segments.h"
#include "kernels/wkv7/gpu.h"

namespace keel::kernels::KEEL_GPU {
namespace {

template <int N>
struct Arguments : Wkv7Tensors<BFloat16> {
  explicit Arguments(const WkvCall& call)
      : Wkv7Tensors(call),
        chunks(call.shape, call.plan.segments),
        saved(static_cast<StoredState<N>*>(call.saved)),
        segment_states(call.plan.segments > 1 ? static_cast<float*>(call.scratch) : nullptr) {}

  Chunks chunks;
  StoredState<N>* saved;
  /// [2, sequences, segments, N, N]: each segment's C and then its P. Null if the sequences are not cut.
  float* segment_states;
};

struct Earlier {
  __device__ __forceinline__ bool operator()(int t, int s) const { return s < t; }
};
struct NotLater {
  __device__ __forceinline__ bool operator()(int t, int s) const { return s <= t; }
};
template <class Chosen>
struct Mirrored {
  __device__ __forceinline__ bool operator()(int s, int t) const { return Chosen{}(t, s); }
};

/// The key-side inputs of a chunk.
template <int N>
struct Keys {
  __device__ __forceinline__ void fetch(const Wkv7Operands<const BFloat16*>& in, Piece piece) {
    r.fetch(in.r, piece);
    w.fetch(in.w, piece);
    k.fetch(in.k, piece);
    a.fetch(in.a, piece);
    b.fetch(in.b, piece);
  }

  /// Turns the warp's own r, k, a and b into R, K, A and B, writes its part of p_last, and returns p_{t-1}.
  __device__ __forceinline__ Tile scale(float* p_last) {
    const int j = warp_index();
    const Tile d = exponential(-exponential(unpack(w.tile(j))));
    const auto p = ColumnProducts::whole(d);
    const Tile through = p.above * d, undone = reciprocal(through);
    r.replace(pack(unpack(r.tile(j)) * through));
    k.replace(pack(unpack(k.tile(j)) * undone));
    a.replace(pack(unpack(a.tile(j)) * p.above));
    b.replace(pack(unpack(b.tile(j)) * undone));
    store_floats(p_last + (kTile * j), 0, p.all);
    return p.above;
  }

  Panel<N> r, w, k, a, b;
};

/// x y^T, token by token, and zero where it is not `Chosen`.
template <class Chosen, int N>
__device__ __forceinline__ Packed matches(const Panel<N>& x, const Panel<N>& y) {
  Tile sum;
  for_each_tile<N>([&](int j) { sum = product(x.tile(j), y.tile(j), sum); });
  return where(Chosen{}, pack(sum));
}

/// (I - L)^-1 for L = stril(A B^T). The inverse of a block twice the size adds one quarter to those of its halves.
/// A series in the powers of L would be as short, but its terms reach 3,432 where the keys are alike.
template <int N>
__device__ __forceinline__ Packed invert(const Keys<N>& keys) {
  const Packed l_transposed = matches<Mirrored<Earlier>>(keys.b, keys.a);
  Packed inverse = identity();
#pragma unroll
  for (int size = 1; size < kTile; size *= 2) {
    const Packed joints = where(Across{size}, l_transposed);
    inverse =
        inverse + (size == 1 ? transposed(joints) : pack(product(pack(product(inverse, joints)), transposed(inverse))));
  }
  return inverse;
}

/// A warp's 16 rows of the state, or of its gradient.
template <int N>
struct StateRows {
  static __device__ __forceinline__ StateRows entering(const float* segment_states) {
    StateRows rows;
    if (segment_states == nullptr) return rows;
    for_each_tile<N>([&](int j) { rows.at[j] = load_floats(segment_states + corner(0, j), N); });
    return rows;
  }
  static __device__ __forceinline__ std::int64_t corner(unsigned scan, int j) {
    return (((segment_slot(scan) * N) + (kTile * warp_index())) * N) + (kTile * j);
  }

  __device__ __forceinline__ void decay(const float* p_last) {
    for_each_tile<N>([&](int j) { at[j] = at[j] * load_floats(p_last + (kTile * j), 0); });
  }
  /// Adds values^T keys, for `values` as [value, token].
  __device__ __forceinline__ void add(const Packed& values, const Panel<N>& keys) {
    for_each_tile<N>([&](int j) { at[j] = product(values, keys.transposed(j), at[j]); });
  }

  Tile at[kTilesIn<N>];
};

/// The same rows in bf16.
template <int N>
struct PackedRows {
  explicit __device__ __forceinline__ PackedRows(const StateRows<N>& rows) {
    for_each_tile<N>([&](int j) { at[j] = pack(rows.at[j]); });
  }
  explicit __device__ __forceinline__ PackedRows(const StoredState<N>& state) {
    for_each_tile<N>([&](int j) { at[j] = state.at[warp_index()][j].get(); });
  }

  __device__ __forceinline__ void put(StoredState<N>& state) const {
    for_each_tile<N>([&](int j) { state.at[warp_index()][j].put(at[j]); });
  }
  /// sum + keys rows^T, as [token, value].
  [[nodiscard]] __device__ __forceinline__ Tile read_by(const Panel<N>& keys, Tile sum) const {
    for_each_tile<N>([&](int j) { sum = product(keys.tile(j), at[j], sum); });
    return sum;
  }
  /// inverse (keys rows^T + mix values), with `values` and the result as [value, token].
  [[nodiscard]] __device__ __forceinline__ Packed solve(const Packed& inverse, const Panel<N>& keys, const Packed& mix,
                                                        const Packed& values) const {
    Tile sum = product(values, mix);
    for_each_tile<N>([&](int j) { sum = product(at[j], keys.tile(j), sum); });
    return pack(product(pack(sum), inverse));
  }

  Packed at[kTilesIn<N>];
};

/// Z^T, given V^T.
template <int N>
__device__ __forceinline__ Packed step_forwards(StateRows<N>& s, const PackedRows<N>& entering, const Keys<N>& keys,
                                                const Packed& v, const float* p_last) {
  const Packed z = entering.solve(invert(keys), keys.a, matches<Earlier>(keys.a, keys.k), v);
  s.add(z, keys.b);
  s.add(v, keys.k);
  s.decay(p_last);
  return z;
}

/// dX^T, given dY^T and the gradient H of S' / p_last, which `g` holds too. It then holds the gradient of S.
template <int N>
__device__ __forceinline__ Packed step_backwards(StateRows<N>& g, const PackedRows<N>& h, const Keys<N>& keys,
                                                 const Packed& grad_y, const Packed& inverse) {
  const Packed grad_x = h.solve(transposed(inverse), keys.b, matches<Mirrored<NotLater>>(keys.b, keys.r), grad_y);
  g.add(grad_x, keys.a);
  g.add(grad_y, keys.r);
  return grad_x;
}

template <int N>
struct Shared {
  struct Stage {
    Keys<N> keys;
    Panel<N> values;
  };
  Stage stages[2];
  float p_last[N];
};

/// Block z = 0 finds its segment's C, from a state of zero. Block z = 1 finds P, from the identity and no values.
template <int N, bool kBackward>
__global__ void __launch_bounds__(kThreadsFor<N>, kResidentBlocks<N, Shared<N>>) wkv7_chunked_summary(Arguments<N> x) {
  auto& shared = shared_memory<Shared<N>>();
  const bool finds_transition = block_index().z == 1;
  StateRows<N> state;
  for_each_tile<N>(
      [&](int j) { state.at[j] = where(Diagonal{}, Tile::filled(finds_transition && j == warp_index())); });
  const auto fetch = [&](auto& stage, int chunk) {
    const Piece piece = Panel<N>::piece(x.scan, chunk);
    stage.keys.fetch(x.in, piece);
    stage.values.fetch(kBackward ? x.grad_y : x.in.v, {piece.offset, piece.exists && !finds_transition});
  };
  for_each_chunk(x.chunks, kBackward, shared.stages, fetch, [&](auto& stage, int /*chunk*/) {
    stage.keys.scale(shared.p_last);
    sync_block();
    const Packed values = stage.values.transposed(warp_index());
    if constexpr (kBackward) {
      state.decay(shared.p_last);
      step_backwards(state, PackedRows<N>(state), stage.keys, values, invert(stage.keys));
    } else {
      step_forwards(state, PackedRows<N>(state), stage.keys, values, shared.p_last);
    }
  });
  for_each_tile<N>([&](int j) { store_floats(x.segment_states + state.corner(block_index().z, j), N, state.at[j]); });
}

template <int N>
__global__ void __launch_bounds__(kThreadsFor<N>, kResidentBlocks<N, Shared<N>>) wkv7_chunked_forward(Arguments<N> x) {
  auto& shared = shared_memory<Shared<N>>();
  auto state = StateRows<N>::entering(x.segment_states);
  const auto fetch = [&](auto& stage, int chunk) {
    const Piece piece = Panel<N>::piece(x.scan, chunk);
    stage.keys.fetch(x.in, piece);
    stage.values.fetch(x.in.v, piece);
  };
  for_each_chunk(x.chunks, /*descending=*/false, shared.stages, fetch, [&](auto& stage, int chunk) {
    Keys<N>& keys = stage.keys;
    const PackedRows<N> s(state);
    if (x.saved != nullptr) s.put(x.saved[x.chunks.overall(chunk)]);
    keys.scale(shared.p_last);
    sync_block();
    const Packed v = stage.values.transposed(warp_index());
    const Tile y = s.read_by(keys.r, product(matches<NotLater>(keys.r, keys.k), v));
    const Packed z = step_forwards(state, s, keys, v, shared.p_last);
    Output<N>(x.scan, chunk).write(x.y, product(matches<NotLater>(keys.r, keys.b), z, y));
  });
}

template <int N>
struct BackwardShared {
  struct Stage {
    Keys<N> keys;
    Panel<N> v, grad_y;
    StoredState<N> s;
  };
  Stage stages[2];
  // What the warps find for their values, and need of each other's for their keys. Tiles are [value, token].
  StoredTile z[kTilesIn<N>], grad_x[kTilesIn<N>];
  StoredState<N> h;
  float p_last[N];
};

/// The gradients of the warp's own keys: first those of R, A, K and B, through the state and through the matrices.
template <int N>
__device__ __forceinline__ void write_key_gradients(const Wkv7Operands<BFloat16*>& grad, const Output<N>& output,
                                                    const BackwardShared<N>& shared,
                                                    const typename BackwardShared<N>::Stage& stage,
                                                    const Tile& p_before) {
  const int j = warp_index();
  const Keys<N>& keys = stage.keys;
  Tile rb, rk, ab, ak;
#pragma unroll 1
  for (int i = 0; i < kTilesIn<N>; ++i) {
    const Packed grad_y = stage.grad_y.tile(i), grad_x = shared.grad_x[i].transposed();
    const Packed v = stage.v.tile(i), z = shared.z[i].transposed();
    rb = product(grad_y, z, rb);
    rk = product(grad_y, v, rk);
    ab = product(grad_x, z, ab);
    ak = product(grad_x, v, ak);
  }
  const Packed grad_rb = where(NotLater{}, pack(rb)), grad_rk = where(NotLater{}, pack(rk));
  const Packed grad_ab = where(Earlier{}, pack(ab)), grad_ak = where(Earlier{}, pack(ak));

  Tile grad_r, grad_a, grad_k, grad_b, h_times_s;
#pragma unroll 1
  for (int i = 0; i < kTilesIn<N>; ++i) {
    const Packed s = stage.s.at[i][j].transposed(), h = shared.h.at[i][j].transposed();
    grad_r = product(stage.grad_y.tile(i), s, grad_r);
    grad_a = product(shared.grad_x[i].transposed(), s, grad_a);
    grad_k = product(stage.v.tile(i), h, grad_k);
    grad_b = product(shared.z[i].transposed(), h, grad_b);
    h_times_s = product(h, s, h_times_s);
  }
  // Down each column this sums to the gradient of log p_last.
  const Tile k = unpack(keys.k.tile(j)), b = unpack(keys.b.tile(j));
  const Tile leaving = where(Diagonal{}, h_times_s) + (k * grad_k) + (b * grad_b);

  const Packed k_columns = keys.k.transposed(j), b_columns = keys.b.transposed(j);
  grad_r = product(grad_rb, b_columns, product(grad_rk, k_columns, grad_r));
  grad_a = product(grad_ab, b_columns, product(grad_ak, k_columns, grad_a));
  const Packed r_columns = keys.r.transposed(j), a_columns = keys.a.transposed(j);
  grad_k = product(transposed(grad_rk), r_columns, product(transposed(grad_ak), a_columns, grad_k));
  grad_b = product(transposed(grad_rb), r_columns, product(transposed(grad_ab), a_columns, grad_b));

  // The terms of pairs that do not span a token cancel in its sum. They do so to fp32's precision, because both sides
  // are made of the same rounded factors.
  const Tile grad_log_p = (unpack(keys.r.tile(j)) * grad_r) - (k * grad_k) - (b * grad_b);
  const Tile from_later = ColumnSums::whole(grad_log_p + (unpack(keys.a.tile(j)) * grad_a)).below;
  const Tile log_d = -exponential(unpack(keys.w.tile(j)));
  output.write(grad.w, log_d * (grad_log_p + from_later + ColumnSums::whole(leaving).all));

  const Tile p = p_before * exponential(log_d), undone = reciprocal(p);
  output.write(grad.r, grad_r * p);
  output.write(grad.a, grad_a * p_before);
  output.write(grad.k, grad_k * undone);
  output.write(grad.b, grad_b * undone);
}

template <int N>
__global__ void __launch_bounds__(kThreadsFor<N>, kResidentBlocks<N, BackwardShared<N>>)
    wkv7_chunked_backward(Arguments<N> x) {
  auto& shared = shared_memory<BackwardShared<N>>();
  const int i = warp_index();
  auto g = StateRows<N>::entering(x.segment_states);
  const auto fetch = [&](auto& stage, int chunk) {
    const Piece piece = Panel<N>::piece(x.scan, chunk);
    stage.keys.fetch(x.in, piece);
    stage.v.fetch(x.in.v, piece);
    stage.grad_y.fetch(x.grad_y, piece);
    stage.s.fetch(x.saved[x.chunks.overall(chunk)]);
  };
  for_each_chunk(x.chunks, /*descending=*/true, shared.stages, fetch, [&](auto& stage, int chunk) {
    Keys<N>& keys = stage.keys;
    const Output<N> output(x.scan, chunk);
    const Tile p_before = keys.scale(shared.p_last);
    sync_block();

    const Packed inverse = invert(keys), ak = matches<Earlier>(keys.a, keys.k);
    shared.z[i].put(PackedRows<N>(stage.s).solve(inverse, keys.a, ak, stage.v.transposed(i)));
    g.decay(shared.p_last);
    const PackedRows<N> h(g);
    h.put(shared.h);
    const Packed grad_y = stage.grad_y.transposed(i);
    const Tile grad_v = h.read_by(keys.k, product(matches<Mirrored<NotLater>>(keys.k, keys.r), grad_y));
    const Packed grad_x = step_backwards(g, h, keys, grad_y, inverse);
    shared.grad_x[i].put(grad_x);
    output.write(x.grad.v, product(transposed(ak), grad_x, grad_v));
    sync_block();

    write_key_gradients(x.grad, output, shared, stage, p_before);
  });
}

WkvPlan plan(const Sequences& shape, int multiprocessors) {
  const std::int64_t segments = count_segments(shape, multiprocessors);
  const std::int64_t tensor = values_in(shape) * 2;
  const std::int64_t saved = stored_states_bytes(shape);
  const std::int64_t scratch = 2 * segment_states_bytes(shape, segments);
  return {.segments = segments,
          .saved_bytes = saved,
          .forward_scratch_bytes = scratch,
          .backward_scratch_bytes = scratch,
          .forward_traffic_bytes = (7 * tensor) + saved,
          .backward_traffic_bytes = (13 * tensor) + saved};
}

template <bool kBackward>
void run(const WkvCall& call) {
  with_head_size(call.shape, [&]<int N>() {
    const Arguments<N> x(call);
    const dim3 blocks(call.shape.count(), call.plan.segments);
    if (call.plan.segments > 1) {
      launch<Shared<N>>(wkv7_chunked_summary<N, kBackward>, dim3(blocks.x, blocks.y, 2), kThreadsFor<N>, call.stream,
                        x);
      const float* transitions = x.segment_states + (std::int64_t{blocks.x} * blocks.y * N * N);
      carry_across_segments(call, {.states = x.segment_states, .transitions = transitions, .descending = kBackward});
    }
    if constexpr (kBackward) {
      launch<BackwardShared<N>>(wkv7_chunked_backward<N>, blocks, kThreadsFor<N>, call.stream, x);
    } else {
      launch<Shared<N>>(wkv7_chunked_forward<N>, blocks, kThreadsFor<N>, call.stream, x);
    }
  });
}

}  // namespace

WkvKernel wkv7_chunked() {
  return {7, "chunked", kOldestForChunked, kChunkedElements, chunked_tolerance, plan, run<false>, run<true>};
}

}  // namespace keel::kernels::KEEL_GPU
