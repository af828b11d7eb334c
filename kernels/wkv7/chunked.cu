// The chunked WKV7 kernels and their launches. chunk.h has the method.
#include "kernels/wkv7/chunk_gradients.h"

namespace keel::kernels::KEEL_GPU {
namespace {

using namespace wkv7;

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

template <int N>
struct Shared {
  struct Stage {
    Keys<N> keys;
    Panel<N> values;
  };
  Stage stages[2];
  Findings<N> findings;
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
    stage.values.fetch(kBackward ? x.grad_y : x.in.v, {piece.index, piece.exists && !finds_transition});
  };
  for_each_chunk(x.chunks, kBackward, shared.stages, fetch, [&](auto& stage, int /*chunk*/) {
    stage.keys.scale(shared.findings);
    sync_block();
    const Packed values = stage.values.transposed(warp_index());
    if constexpr (kBackward) {
      state.decay(shared.findings.p_last);
      step_backwards(state, PackedRows<N>(state), stage.keys, values, invert(stage.keys));
    } else {
      step_forwards(state, stage.keys, find_z(PackedRows<N>(state), stage.keys, values), values,
                    shared.findings.p_last);
    }
  });
  for_each_tile<N>([&](int j) {
    store_floats(x.segment_states + segment_tile<N>(block_index().z, warp_index(), j), N, state.at[j]);
  });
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
    keys.scale(shared.findings);
    sync_block();
    const PackedRows<N> s(state);
    if (x.saved != nullptr) s.put(x.saved[x.chunks.overall(chunk)]);
    const Packed v = stage.values.transposed(warp_index()), z = find_z(s, keys, v);
    const Packed rk = matches<Earlier>(keys.r, keys.k) + shared.findings.own_weights();
    const Tile y = s.read_by(keys.r, product(rk, v));
    Output<N>(x.scan, chunk).write(x.y, product(matches<NotLater>(keys.r, keys.b), z, y));
    step_forwards(state, keys, z, v, shared.findings.p_last);
  });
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
    const Tile p_before = keys.scale(shared.findings);
    sync_block();

    const Packed inverse = invert(keys), ak = matches<Earlier>(keys.a, keys.k);
    shared.z[i].put(PackedRows<N>(stage.s).solve(inverse, keys.a, ak, stage.v.transposed(i)));
    g.decay(shared.findings.p_last);
    const PackedRows<N> h(g);
    h.put(shared.h);
    const Packed grad_y = stage.grad_y.transposed(i);
    const Packed kr = matches<Mirrored<Earlier>>(keys.k, keys.r) + shared.findings.own_weights();
    const Tile grad_v = h.read_by(keys.k, product(kr, grad_y));
    const Packed grad_x = step_backwards(g, h, keys, grad_y, inverse);
    shared.grad_x[i].put(grad_x);
    output.write(x.grad.v, product(transposed(ak), grad_x, grad_v));
    sync_block();

    write_key_gradients(x.grad, output, shared, stage, p_before);
  });
}

WkvPlan plan(const Sequences& shape, int multiprocessors) {
  const std::int64_t segments = count_segments(shape, kResidentWarps * multiprocessors);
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
