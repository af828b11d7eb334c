// WKV4 on a GPU. wkv4.h has the formulas, and kernels/gpu.h the calling convention.
//
// A thread keeps a chunk of 16 tokens of one channel in registers, and a block has 16 channels of a segment of up to 16
// chunks. Each thread sums its chunk in both directions, takes the other chunks' sums from shared memory, and then
// scans its own. A sequence of several segments takes two more launches before that: the same kernel, which stops at
// each segment's sums, and one that carries those along the sequence. Takes     fp32, bf16 or fp16, and any width.
// Saves     nothing for one segment; otherwise the sums from the left and from the right at each segment.
// Numerics  fp32 sums, as on the CPU.
// Cost      up to 256 tokens, each operand is read or written once; beyond that, the inputs are read twice. A value
// takes
//           8 exponentials forward and 15 backward. Nothing has been timed on a card.
#include <cmath>
#include <numbers>

#include "kernels/cuda/pack.h"
#include "kernels/cuda/recurrent.h"

namespace keel::kernels::KEEL_GPU {
namespace {

using Real = float;

KEEL_INLINE float exp(float x) { return fast_exp2(x * std::numbers::log2e_v<float>); }
KEEL_INLINE float if_less(float a, float b, float yes, float no) { return a < b ? yes : no; }

#include "kernels/wkv4/maths-inl.h"

constexpr int kChunk = 16;
constexpr int kChannels = 16;
constexpr int kMostChunks = 16;

/// The sums from the left and from the right.
template <int N>
struct Sides {
  Side<N> from[2] = {Side<N>::empty(), Side<N>::empty()};
};

/// Sides for `count` channels, laid out so that adjacent threads move adjacent floats.
template <int N>
struct StoredSides {
  static constexpr int kFloats = N + 2;

  /// `at` is the thread's first float, in the first place.
  [[nodiscard]] KEEL_INLINE Side<N> get(std::int64_t place, int direction) const {
    const float* from = at + (((2 * place) + direction) * kFloats * count);
    Side<N> side{load(from), load(from + count), {}};
#pragma unroll
    for (int i = 0; i < N; ++i) side.sums.of[i] = load(from + ((i + 2) * count));
    return side;
  }

  KEEL_INLINE void set(std::int64_t place, int direction, const Side<N>& side) const {
    float* to = at + (((2 * place) + direction) * kFloats * count);
    store(to, side.key);
    store(to + count, side.distance);
#pragma unroll
    for (int i = 0; i < N; ++i) store(to + ((i + 2) * count), side.sums.of[i]);
  }

  float* at;
  std::int64_t count;
};

struct Shared {
  float forward[kMostChunks * 2 * StoredSides<2>::kFloats * kChannels];
  float backward[kMostChunks * 2 * StoredSides<4>::kFloats * kChannels];
  float2 parameters[kMostChunks][kChannels];
};

/// All segments have the same even number of chunks, so that warps are whole. The last is padded with tokens that weigh
/// nothing.
struct Layout {
  explicit Layout(const Sequences& shape)
      : scan(shape),
        width(static_cast<unsigned>(shape.heads * shape.head_size)),
        groups(static_cast<unsigned>(divide_up(width, kChannels))),
        segments(static_cast<unsigned>(divide_up(shape.tokens, std::int64_t{kChunk} * kMostChunks))),
        chunks(2 * static_cast<int>(divide_up(shape.tokens, std::int64_t{2} * kChunk * segments))) {}

  Scan scan;
  unsigned width, groups, segments;
  int chunks;
};

template <class T>
struct Arguments {
  /// The stores take their offsets from the copy. The compiler would otherwise keep those of the loads, and spill.
  Layout layout, same_layout;
  const T *k, *v, *grad_y;
  const float *w, *u;
  T *y, *grad_k, *grad_v;
  float *grad_w, *grad_u;
  /// At each segment of each image, for the forward and the backward sums.
  float *borders, *backward_borders;
  /// Whether the kernel only writes each segment's own sums to its borders.
  bool only_sums;
};

/// Where a thread works. One beyond the width has no tokens. The operator is the same in reverse, so only the columns
/// of the scan order matter.
struct Seat {
  explicit KEEL_INLINE Seat(const Layout& layout)
      : layout(layout),
        lane(thread_index() % kChannels),
        chunk(thread_index() / kChannels),
        segment(block_index().x / layout.groups),
        channel((block_index().x % layout.groups * kChannels) + lane),
        first(static_cast<int>(((segment % layout.segments * layout.chunks) + chunk) * kChunk)),
        count(is_inside() ? layout.scan.tokens - first : 0) {}

  [[nodiscard]] KEEL_INLINE bool is_inside() const { return channel < layout.width; }

  /// Calls `visit(i, offset)` for each place of the chunk.
  template <class Visit>
  KEEL_INLINE void for_each_token(const Visit& visit) const {
    const Scan& scan = layout.scan;
    const unsigned tokens = scan.tokens;
    const std::int64_t start = (std::int64_t{segment / layout.segments} * tokens * layout.width) + channel;
    unsigned token = (first % scan.rows * scan.columns) + (first / scan.rows);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      visit(i, start + (std::int64_t{token} * layout.width));
      token += scan.columns;
      if (token >= tokens) token -= tokens - 1;  // the top of the next column
    }
  }

  /// Values are converted only once all are on their way: a load and its use under one branch would wait.
  template <class T>
  KEEL_INLINE void fetch(const T* tensor, T (&values)[kChunk]) const {
    for_each_token([&](int i, std::int64_t at) { values[i] = i < count ? load(tensor + at) : T(0.0F); });
  }

  /// Turns the sums over the thread's own chunk into those over all tokens before it and after it. With `only_sums` it
  /// leaves the sums over the segment in `borders` instead. The whole block must call it.
  template <int N>
  KEEL_INLINE void exchange(Sides<N>& sides, float w, float* shared, float* borders, bool only_sums) const {
    const StoredSides<N> of_chunks{shared + lane, kChannels};
    of_chunks.set(chunk, 0, sides.from[0]);
    of_chunks.set(chunk, 1, sides.from[1]);
    sync_block();
    const bool has_borders = layout.segments > 1 && is_inside();
    const StoredSides<N> of_segments{has_borders ? borders + channel : nullptr, layout.width};
#pragma unroll
    for (int direction = 0; direction < 2; ++direction) {
      const int last = layout.chunks - 1, passed = direction == 0 ? chunk : last - chunk;
      Side<N> side = has_borders && !only_sums ? of_segments.get(segment, direction) : Side<N>::empty();
      const int end = only_sums ? (chunk == direction ? layout.chunks : 0) : passed;
#pragma unroll 2
      for (int i = 0; i < end; ++i) {
        side.recede(kChunk);
        side.add(of_chunks.get(direction == 0 ? i : last - i, direction), w);
      }
      if (only_sums && has_borders && chunk == direction) of_segments.set(segment, direction, side);
      sides.from[direction] = side;
    }
  }

  const Layout& layout;
  int lane, chunk;
  /// Counted through the whole batch.
  unsigned segment, channel;
  /// The chunk's first step, and the number of tokens from there to the end.
  int first, count;
};

/// What both passes begin with: the thread's tokens, and the sums over all others.
struct Chunk {
  template <class T>
  KEEL_INLINE Chunk(const Arguments<T>& x, const Seat& seat, bool only_sums)
      : weights{load(x.w + (seat.is_inside() ? seat.channel : 0)), load(x.u + (seat.is_inside() ? seat.channel : 0))} {
    T keys[kChunk], values[kChunk];
    seat.fetch(x.k, keys);
    seat.fetch(x.v, values);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      k[i] = i < seat.count ? static_cast<float>(keys[i]) : kNoKey;
      v[i] = static_cast<float>(values[i]);
    }
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      weights.pass(sides.from[0], k[i], v[i], 1);
      weights.pass(sides.from[1], k[kChunk - 1 - i], v[kChunk - 1 - i], 1);
    }
    seat.exchange(sides, weights.w, shared_memory<Shared>().forward, x.borders, only_sums);
  }

  /// Calls `visit(i, average)` for each token, padding included.
  template <class Visit>
  KEEL_INLINE void for_each_average(const Visit& visit) {
    Side<2> right[kChunk];
#pragma unroll
    for (int i = kChunk - 1; i >= 0; --i) {
      right[i] = sides.from[1];
      weights.pass(sides.from[1], k[i], v[i], 1);
    }
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      visit(i, weights.average(sides.from[0], right[i], k[i], v[i]));
      weights.pass(sides.from[0], k[i], v[i], 1);
    }
  }

  PivotedWeights weights;
  float k[kChunk], v[kChunk];
  Sides<2> sides;
};

template <class T>
__global__ void __launch_bounds__(kChannels* kMostChunks, 2) wkv4_chunked_forward(Arguments<T> x) {
  const Seat seat(x.layout);
  Chunk chunk(x, seat, x.only_sums);
  if (x.only_sums) return;
  float y[kChunk];
  chunk.for_each_average([&](int i, const Average& average) { y[i] = average.y; });
  Seat(x.same_layout).for_each_token([&](int i, std::int64_t at) {
    if (i < seat.count) write(x.y, at, y[i]);
  });
}

/// Given more registers, the compiler starts so much at once that it spills.
template <class T>
__global__ void __maxnreg__(168) wkv4_chunked_backward(Arguments<T> x) {
  const Seat seat(x.layout);
  Shared& shared = shared_memory<Shared>();
  T grad_y[kChunk];
  seat.fetch(x.grad_y, grad_y);
  Chunk chunk(x, seat, /*only_sums=*/false);
  const PivotedWeights& weights = chunk.weights;

  Flow flows[kChunk];
  float grad_w = 0, grad_u = 0;
  chunk.for_each_average([&](int i, const Average& average) {
    flows[i] =
        i < seat.count ? start_flow(average, chunk.v[i], static_cast<float>(grad_y[i])) : Flow{kNoKey, 0, 0, 0, 0};
    grad_u += flows[i].grad_k;
  });
  Sides<4> sides;
#pragma unroll
  for (int i = 0, j = kChunk - 1; i < kChunk; ++i, --j) {
    weights.pass(sides.from[0], flows[i].key, flows[i].g, flows[i].g_y);
    weights.pass(sides.from[1], flows[j].key, flows[j].g, flows[j].g_y);
  }
  seat.exchange(sides, weights.w, shared.backward, x.backward_borders, x.only_sums);
  if (x.only_sums) return;
#pragma unroll
  for (int i = 0, j = kChunk - 1; i < kChunk; ++i, --j) {
    grad_w += collect(weights, sides.from[0], chunk.k[i], chunk.v[i], flows[i]);
    grad_w += collect(weights, sides.from[1], chunk.k[j], chunk.v[j], flows[j]);
  }
  Seat(x.same_layout).for_each_token([&](int i, std::int64_t at) {
    if (i >= seat.count) return;
    write(x.grad_k, at, flows[i].grad_k);
    write(x.grad_v, at, flows[i].grad_v);
  });

  store(&shared.parameters[seat.chunk][seat.lane], float2{grad_w, grad_u});
  sync_block();
  if (seat.chunk > 0 || !seat.is_inside()) return;
  for (int i = 1; i < x.layout.chunks; ++i) {
    const float2 other = load(&shared.parameters[i][seat.lane]);
    grad_w += other.x, grad_u += other.y;
  }
  const std::int64_t at = (std::int64_t{seat.segment} * x.layout.width) + seat.channel;
  store(x.grad_w + at, grad_w);
  store(x.grad_u + at, grad_u);
}

struct Carry {
  Layout layout;
  const float* w;
  float* borders;
};

/// Replaces each segment's own sums by those over all that come before it. A thread has one direction of one channel.
template <int N>
__global__ void __launch_bounds__(2 * kChannels) wkv4_chunked_carry(Carry x) {
  const Layout& layout = x.layout;
  const unsigned channel = (block_index().x % layout.groups * kChannels) + (thread_index() % kChannels);
  if (channel >= layout.width) return;
  const int direction = thread_index() / kChannels;
  const std::int64_t first = std::int64_t{block_index().x / layout.groups} * layout.segments;
  const StoredSides<N> borders{x.borders + channel, layout.width};
  const float w = load(x.w + channel);
  Side<N> side = Side<N>::empty();
#pragma unroll 1
  for (unsigned i = 0; i < layout.segments; ++i) {
    const std::int64_t segment = first + (direction == 0 ? i : layout.segments - 1 - i);
    const Side<N> own = borders.get(segment, direction);
    borders.set(segment, direction, side);
    side.recede(static_cast<float>(layout.chunks * kChunk));
    side.add(own, w);
  }
}

ScanPlan plan(const Sequences& shape, int /*multiprocessors*/) {
  const Layout layout(shape);
  const std::int64_t tensor = values_in(shape) * element_bytes(shape);
  const std::int64_t floats = layout.segments > 1 ? 2 * shape.batch * layout.segments * layout.width : 0;
  const std::int64_t borders = floats * StoredSides<2>::kFloats * 4;
  return {.segments = layout.segments,
          .saved_bytes = borders,
          .forward_scratch_bytes = borders,  // for a pass that saves nothing
          .backward_scratch_bytes = floats * StoredSides<4>::kFloats * 4,
          .forward_traffic_bytes = 3 * tensor,
          .backward_traffic_bytes = 5 * tensor};
}

/// N = 2 is the forward pass, and N = 4 the backward pass.
template <int N, class T>
void run_pass(const ScanCall& call) {
  const auto in = [&](int i) { return static_cast<const T*>(call.inputs[i]); };
  const auto parameter = [&](int i) { return static_cast<const float*>(call.inputs[i]); };
  Arguments<T> x{Layout(call.shape),
                 Layout(call.shape),
                 in(0),
                 in(1),
                 static_cast<const T*>(call.grad_y),
                 parameter(2),
                 parameter(3),
                 static_cast<T*>(call.y),
                 static_cast<T*>(call.grads[0]),
                 static_cast<T*>(call.grads[1]),
                 static_cast<float*>(call.grads[2]),
                 static_cast<float*>(call.grads[3]),
                 static_cast<float*>(call.saved != nullptr ? call.saved : call.scratch),
                 static_cast<float*>(call.scratch),
                 true};
  const auto kernel = N == 2 ? wkv4_chunked_forward<T> : wkv4_chunked_backward<T>;
  const std::int64_t strips = call.shape.batch * x.layout.groups;
  const auto scan = [&] {
    launch<Shared>(kernel, strips * x.layout.segments, x.layout.chunks * kChannels, call.stream, x);
  };
  if (x.layout.segments > 1) {
    scan();
    const Carry carry{x.layout, x.w, N == 2 ? x.borders : x.backward_borders};
    launch<float>(wkv4_chunked_carry<N>, strips, 2 * kChannels, call.stream, carry);
  }
  x.only_sums = false;
  scan();
}

template <int N>
void run_pass(const ScanCall& call) {
  if (values_in(call.shape) == 0) return;
  with_types(call.shape, [&]<class T, int>() { run_pass<N, T>(call); });
}

[[maybe_unused]] const bool kIsListed = add_scan_kernel(
    {"wkv4", "chunked", kOldestForRecurrent, kRecurrentElements, recurrent_tolerance, plan, run_pass<2>, run_pass<4>});

}  // namespace
}  // namespace keel::kernels::KEEL_GPU
