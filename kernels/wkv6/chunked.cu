// A token reads those of other chunks through two states: F, from the left, and R, from the right. Their gradients run
// the opposite ways, and are treated alike. borders.h has the pass that stores those from the right for every eighth
// chunk, span.h the pass that does the rest, and chunk.h the work within a chunk.
#include "kernels/wkv6/chunk_gradients.h"

namespace keel::kernels::KEEL_GPU {
namespace {

using namespace wkv6;

/// Block z finds its segment's C and P in the scan from origin z.
template <int N>
__global__ void __launch_bounds__(kThreadsFor<N>) wkv6_chunked_summary(BorderArguments x) {
  const unsigned origin = block_index().z;
  StateColumns<N> state;
  Tile total_decay = Tile::filled(1);
  state.pass(x, x.chunks.own(), origin == kFromRight,
             [&](int /*chunk*/, const Tile& decay) { total_decay = total_decay * decay; });
  for_each_tile<N>([&](int i) {
    store_floats(x.borders.segment_states + segment_tile<N>(origin, i, warp_index()), N, state.at[i]);
  });
  store_floats(x.borders.segment_decays + (segment_slot(origin) * N) + start_of(warp_index()), 0, total_decay);
}

template <int N>
__global__ void __launch_bounds__(kThreadsFor<N>) wkv6_chunked_borders(BorderArguments x) {
  StateColumns<N> state;
  for_each_tile<N>([&](int i) { state.at[i] = x.borders.entering_segment<N>(kFromRight, i, warp_index()); });
  const auto store_before = [&](int chunk) {
    for_each_tile<N>(
        [&](int i) { store(x.borders.tile<N>((chunk / kSpan) - 1, i, warp_index()), pack(state.at[i]).pairs); });
  };
  const auto [begin, end] = x.chunks.own();
  if (end < x.chunks.total) store_before(end);
  if (end - begin <= kSpan) return;
  state.pass(x, {begin + kSpan, end}, /*from_right=*/true, [&](int chunk, const Tile& /*decay*/) {
    if (chunk % kSpan == 0) store_before(chunk);
  });
}

/// A chunk's result, or the gradient of its v, which is the operator applied to y's gradient with r and k exchanged.
template <int N>
struct Result {
  __device__ __forceinline__ void read(const Packed& queries, const StoredTile (&state)[kTilesIn<N>]) {
    for_each_tile<N>([&](int i) { across[i] = product(queries, state[i].get(), across[i]); });
  }
  __device__ __forceinline__ void write(BFloat16* tensor, TilePlace place,
                                        const FetchedTile (&values)[kTilesIn<N>]) const {
    const Packed packed = pack(weights);
    for_each_tile<N>(
        [&](int i) { place.moved_by(i).write(tensor, product(packed, values[i].transposed(), across[i])); });
  }

  /// Summed over the keys so far: what comes from other chunks, and the weights within this one.
  Tile across[kTilesIn<N>], weights;
};

template <int N>
__global__ void __launch_bounds__(kSpanThreads, kResidentSpans) wkv6_chunked_forward(SpanArguments x) {
  Spans<N, false> spans(x);
  auto& own = spans.own();
  spans.for_each([&](TilePlace place) {
    Result<N> y;
#pragma unroll 1
    for (int j = 0; j < kTilesIn<N>; ++j) {
      Packed to_left{}, to_right{};
      if (spans.has_chunk()) {
        const Keys keys = spans.take_keys(place, j);
        const Decays decays = Decays::of(keys.w);
        y.weights = y.weights + weights_within(keys.r, keys.k, spans.bonus(j), decays);
        store_floats(own.decay, 0, decays.whole);
        own.keys[0].put(keys.k * decays.to_right);
        own.keys[1].put(keys.k * decays.to_left);
        to_left = keys.r * decays.to_left;
        to_right = keys.r * decays.to_right;
      }
      spans.scan(j, /*from_left=*/0);
      if (!spans.has_chunk()) continue;
      y.read(to_left, own.states[0]);
      y.read(to_right, own.states[1]);
    }
    if (spans.has_chunk()) y.write(x.y, place, own.values[0]);
  });
}

/// The scans run twice for each 16 keys: for F and its gradient, and for R and its gradient.
template <int N>
__global__ void __launch_bounds__(kSpanThreads, kResidentSpans) wkv6_chunked_backward(SpanArguments x) {
  Spans<N, true> spans(x);
  auto& own = spans.own();
  auto& grad_u = spans.shared().grad_u;
  for (int n = lane_index(); n < N; n += kWarpSize) store(&grad_u[warp_index()][n], 0.0F);
  spans.for_each([&](TilePlace place) {
    Result<N> grad_v;
#pragma unroll 1
    for (int j = 0; j < kTilesIn<N>; ++j) {
      Keys keys{};
      Decays decays{};
      KeyGradients grads;
      if (spans.has_chunk()) {
        keys = spans.take_keys(place, j);
        decays = Decays::of(keys.w);
        store_floats(own.decay, 0, decays.whole);
        own.keys[0].put(keys.k * decays.to_right);
        own.keys[1].put(keys.r * decays.to_left);
        const Tile u = spans.bonus(j);
        grad_v.weights = grad_v.weights + weights_within(keys.k, keys.r, u, decays);

        Tile grad_weights;
        for_each_tile<N>(
            [&](int i) { grad_weights = product(own.values[1][i].get(), own.values[0][i].get(), grad_weights); });
        const Tile of_bonus = row_sums(where(Diagonal{}, grad_weights));
        add_column_sums(grad_u[warp_index()] + start_of(j), of_bonus * unpack(keys.r) * unpack(keys.k));
        grads.grad_r = of_bonus * u * unpack(keys.k);
        grads.grad_k = of_bonus * u * unpack(keys.r);
        grads.add_within(keys, decays, pack(grad_weights));
      }
      spans.scan(j, /*from_left=*/0);
      if (spans.has_chunk()) {
        own.keys[0].put(keys.k * decays.to_left);
        own.keys[1].put(keys.r * decays.to_right);
        grads.add_across<kFromLeft>(own, keys, decays);
        grad_v.read(keys.k * decays.to_right, own.states[1]);
      }
      spans.scan(j, /*from_left=*/1);
      if (!spans.has_chunk()) continue;
      grads.add_across<kFromRight>(own, keys, decays);
      grad_v.read(keys.k * decays.to_left, own.states[1]);
      place.moved_by(j).write(x.grad.r, grads.grad_r);
      place.moved_by(j).write(x.grad.k, grads.grad_k);
      place.moved_by(j).write(x.grad.w, grads.grad_log * log_decay(keys.w));
    }
    if (spans.has_chunk()) grad_v.write(x.grad.v, place, own.values[1]);
  });
  if (thread_index() >= N) return;
  float sum = 0;
  for (const auto& share : grad_u) sum += load(&share[thread_index()]);
  const std::int64_t row = (std::int64_t{block_index().y} * block_count().x) + block_index().x;
  store(x.grad.u + (row * N) + thread_index(), sum);
}

ScanPlan plan(const Sequences& shape, int multiprocessors) {
  const std::int64_t spans = spans_in(shape);
  const std::int64_t wanted = count_segments(shape, kSpan * multiprocessors);
  const std::int64_t segments = divide_up(spans, divide_up(spans, wanted));
  const std::int64_t borders = Borders::bytes(shape, segments), states = Borders::states_bytes(shape);
  const std::int64_t token = shape.count() * shape.head_size * 2, tensor = token * shape.tokens;
  const std::int64_t beyond_first_span = std::max<std::int64_t>(tensor - (token * kSpan * kTile), 0);
  return {.segments = segments,
          .saved_bytes = borders,
          .forward_scratch_bytes = borders,
          .backward_scratch_bytes = borders,
          .forward_traffic_bytes = (5 * tensor) + (3 * beyond_first_span) + (2 * states),
          .backward_traffic_bytes = (9 * tensor) + (3 * beyond_first_span) + (3 * states)};
}

template <int N>
void find_borders(const ScanCall& call, const BorderArguments& x) {
  if (x.borders.per_sequence == 0) return;
  const dim3 blocks(call.shape.count(), call.plan.segments);
  if (call.plan.segments > 1) {
    launch<BorderStage<N>[2]>(wkv6_chunked_summary<N>, dim3(blocks.x, blocks.y, 2), kThreadsFor<N>, call.stream, x);
    carry_across_segments(call, {.states = x.borders.segment_states,
                                 .transitions = x.borders.segment_decays,
                                 .diagonal = true,
                                 .scans = 2,
                                 .descending = true});
  }
  launch<BorderStage<N>[2]>(wkv6_chunked_borders<N>, blocks, kThreadsFor<N>, call.stream, x);
}

template <bool kBackward>
void run(const ScanCall& call) {
  const Borders of_k(call, call.saved != nullptr ? call.saved : call.scratch);
  const SpanArguments x{Wkv6Tensors<BFloat16>(call), Chunks(call.shape, call.plan.segments, kSpan), of_k,
                        kBackward ? Borders(call, call.scratch) : of_k};
  with_head_size(call.shape, [&]<int N>() {
    find_borders<N>(call,
                    {x.scan, x.chunks, kBackward ? x.in.r : x.in.k, kBackward ? x.grad_y : x.in.v, x.in.w, x.second});
    launch<SharedSpan<N, kBackward>>(kBackward ? wkv6_chunked_backward<N> : wkv6_chunked_forward<N>,
                                     dim3(call.shape.count(), call.plan.segments), kSpanThreads, call.stream, x);
  });
}

}  // namespace

ScanKernel wkv6_chunked() {
  return {"wkv6", "chunked", kOldestForChunked, kChunkedElements, chunked_tolerance, plan, run<false>, run<true>};
}

[[maybe_unused]] const bool kIsListed = add_scan_kernel(wkv6_chunked());

}  // namespace keel::kernels::KEEL_GPU
