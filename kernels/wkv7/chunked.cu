// The chunked WKV7 kernels and their launches. chunk.h has the method.
#include "kernels/wkv7/chunk_gradients.h"

namespace keel::kernels::KEEL_GPU {
namespace {

using namespace wkv7;

template <int N>
struct Arguments : Wkv7Tensors<BFloat16> {
  explicit Arguments(const ScanCall& call)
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
  for_each_chunk(x.chunks.own(), kBackward, shared.stages, fetch, [&](auto& stage, int /*chunk*/) {
    stage.keys.scale(shared.findings);
    sync_block();
    const Packed values = stage.values.transposed(warp_index());
    const Chunk<N> chunk(stage.keys, shared.findings);
    if constexpr (kBackward) {
      state.decay(shared.findings.p_last);
      chunk.step_backwards(state, values);
    } else {
      chunk.step_forwards(state, values);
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
  for_each_chunk(x.chunks.own(), /*descending=*/false, shared.stages, fetch, [&](auto& stage, int number) {
    if (x.saved != nullptr) {
      auto& saved = x.saved[x.chunks.overall(number)].at[warp_index()];
      for_each_tile<N>([&](int j) { saved[j].put_words(SavedTile::of(state.at[j]).words); });
    }
    stage.keys.scale(shared.findings);
    sync_block();
    const Chunk<N> chunk(stage.keys, shared.findings);
    const Packed v = stage.values.transposed(warp_index());
    const Tile y = state.read_by(stage.keys.r, product(shared.findings.rk.sum(), v));
    const Packed z = chunk.step_forwards(state, v);
    TilePlace::of<N>(x.scan, number, warp_index()).write(x.y, product(transposed(chunk.br()), z, y));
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
  for_each_chunk(x.chunks.own(), /*descending=*/true, shared.stages, fetch, [&](auto& stage, int number) {
    const auto output = TilePlace::of<N>(x.scan, number, i);
    const Tile p_before = stage.keys.scale(shared.findings);
    sync_block();

    const Chunk<N> chunk(stage.keys, shared.findings);
    // Leaves the tile in bf16, as the gradients of the keys take it.
    const auto restore = [&](int j) {
      const Split s = split(SavedTile{stage.s.at[i][j].words()}.restored());
      sync_warp();
      stage.s.at[i][j].put(s.high);
      return s;
    };
    shared.z[i].put(split(chunk.find_z(restore, stage.v.transposed(i))));
    g.decay(shared.findings.p_last);
    for_each_tile<N>([&](int j) { shared.h.at[i][j].put(pack(g.at[j])); });
    const Packed grad_y = stage.grad_y.transposed(i);
    const Tile grad_v = g.read_by(stage.keys.k, product(transposed(shared.findings.rk.sum()), grad_y));
    const Split grad_x = chunk.step_backwards(g, grad_y);
    shared.grad_x[i].put(grad_x);
    output.write(x.grad.v, product(transposed(chunk.ak()), grad_x.high, grad_v));
    sync_block();

    write_key_gradients(x.grad, output, shared, stage, p_before);
  });
}

ScanPlan plan(const Sequences& shape, int multiprocessors) {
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
void run(const ScanCall& call) {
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

ScanKernel wkv7_chunked() {
  return {"wkv7", "chunked", kOldestForChunked, kChunkedElements, chunked_tolerance, plan, run<false>, run<true>};
}

[[maybe_unused]] const bool kIsListed = add_scan_kernel(wkv7_chunked());

}  // namespace keel::kernels::KEEL_GPU
