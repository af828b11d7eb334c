// A token reads those of other chunks through two states: F, from the left, and R, from the right. One pass stores R
// for every chunk, and a second carries F and does the rest. Their gradients run the opposite ways, and are treated
// alike: that of F is stored, and that of R carried. chunk.h has the work within a chunk.
#include "kernels/wkv6/chunk_gradients.h"

namespace keel::kernels::KEEL_GPU {
namespace {

using namespace wkv6;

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
    for_each_tile<N>(
        [&](int i) { store_floats(x.segment_states + segment_tile<N>(scan, i, warp_index()), N, state.at[i]); });
    store_floats(x.segment_decays + (segment_slot(scan) * N) + start_of(warp_index()), 0, total_decay);
  }
}

template <class Stage, int N>
struct Shared {
  Stage stages[2];
  Exchange<N> exchange;
};

template <int N>
__device__ __forceinline__ Tile bonus_of(const Arguments<N>& x) {
  return load_floats(x.in.u + (x.scan.head() * N) + start_of(warp_index()), 0);
}

template <int N>
__global__ void __launch_bounds__(kThreadsFor<N>) wkv6_chunked_forward(Arguments<N> x) {
  auto& shared = shared_memory<Shared<Inputs<N>, N>>();
  const Tile u = bonus_of(x);
  auto f = StateColumns<N>::entering(x.segment_states, kF);
  const auto fetch = [&](Inputs<N>& in, int chunk) {
    in.fetch(x, Panel<N>::piece(x.scan, chunk), x.r_states[x.chunks.overall(chunk)]);
  };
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
__global__ void __launch_bounds__(kThreadsFor<N>) wkv6_chunked_backward(Arguments<N> x) {
  auto& shared = shared_memory<Shared<BackwardInputs<N>, N>>();
  const int j = warp_index();
  const Tile u = bonus_of(x);
  Tile grad_u;
  auto f = StateColumns<N>::entering(x.segment_states, kF);
  auto grad_right = StateColumns<N>::entering(x.segment_states, kGradR);
  const auto fetch = [&](BackwardInputs<N>& in, int chunk) {
    const Piece piece = Panel<N>::piece(x.scan, chunk);
    in.fetch(x, piece, x.r_states[x.chunks.overall(chunk)]);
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
  store_floats(x.grad.u + (row * N) + start_of(j), 0, ColumnSums::whole(grad_u).all);
}

WkvPlan plan(const Sequences& shape, int multiprocessors) {
  constexpr int kResidentInBackward = 8;  // warps: with two states, a thread needs over 200 registers
  const std::int64_t segments = count_segments(shape, kResidentInBackward * multiprocessors);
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
