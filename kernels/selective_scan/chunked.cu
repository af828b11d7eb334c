// The selective scan on a GPU. selective_scan.h has the formulas, and kernels/gpu.h the calling convention.
//
// A chunk of 16 steps takes any state h to exp(a * sum of delta) h + h', so all chunks run side by side: each finds its
// sum and its h', a short pass carries the state across them, and then each does the real work from its true state.
// The last pass takes one direction at a time and adds to the results of those before, so the order of sums is fixed.
//
// Takes     fp32, bf16 or fp16, and any sizes. y and its gradient are in fp32.
// Saves     nothing: backward finds the states again, in the pass that finds their gradients.
// Numerics  fp32 state and sums. Only the gradients of u and x are rounded to the element type, once. The bits of y
//           and of those two depend on neither the batch nor the number of multiprocessors.
// Cost      `plan` counts the bytes. Nothing has been timed on a card.
#include <algorithm>

#include "kernels/cuda/recurrent.h"
#include "kernels/selective_scan/chunk.h"

namespace keel::kernels::KEEL_GPU::selective {
namespace {

/// The kernels that take a chunk at a time share the chunks among the blocks y.
#define KEEL_EACH_CHUNK                                                                     \
  _Pragma("unroll 1") for (int index = static_cast<int>(block_index().y); index < x.chunks; \
                           index += static_cast<int>(block_count().y))

constexpr int kFlatThreads = 128;

KEEL_INLINE std::int64_t flat_index() { return (std::int64_t{block_index().x} * kFlatThreads) + thread_index(); }

template <class T, bool kAdjoints>
__global__ void __launch_bounds__(kWarpSize, 12) selective_summaries(Arguments<T> x) {
  KEEL_EACH_CHUNK {
    Chunk<T> chunk(x, shared_memory<ChunkShared>(), index);
    const Steps u = chunk.read(x.in.u), dy = kAdjoints ? chunk.read(x.grad_y) : Steps(), delta = chunk.delta().value;
    float total = 0;
    KEEL_EACH_STEP total += delta[t];
    chunk.set_summary(x.totals, 1, 0, total);
#pragma unroll 1
    for (int n = 0; n < x.state_size; ++n) {
      const float a = chunk.parameter(x.in.a, x.state_size, n);
      const Steps b = chunk.b(n);
      Steps decay;
      float h = 0;
      KEEL_EACH_STEP {
        decay[t] = decay_of(delta[t], a);
        h = (decay[t] * h) + (delta[t] * u[t] * b[t]);
      }
      chunk.set_summary(x.states, x.state_size, n, h);
      if constexpr (kAdjoints) {
        const Steps c = chunk.c(n);
        float g = 0;
#pragma unroll
        for (int t = kSteps - 1; t >= 0; --t) g = (g + (dy[t] * c[t])) * decay[t];
        chunk.set_summary(x.adjoints, x.state_size, n, g);
      }
    }
  }
}

struct CarryArguments : Layout {
  const float* a;
};

/// A thread has one of [B, N, E]. Block y = 0 carries the states, and y = 1 their gradients.
__global__ void __launch_bounds__(kFlatThreads) selective_carry(CarryArguments x) {
  const std::int64_t per_image = std::int64_t{x.state_size} * x.channels;
  const std::int64_t image = flat_index() / per_image, own = flat_index() % per_image;
  if (image >= x.batch) return;
  const bool backwards = block_index().y == 1;
  const std::int64_t first = ((std::int64_t{block_index().z} * x.batch) + image) * x.chunks;
  const float* totals = x.totals + (first * x.channels) + (own % x.channels);
  float* entries = (backwards ? x.adjoints : x.states) + (first * per_image) + own;
  const float a = load(x.a + ((x.first_direction + std::int64_t{block_index().z}) * per_image) + own);
  const auto chunk_at = [&](int turn) -> std::int64_t { return backwards ? x.chunks - 1 - turn : turn; };
  float state = 0;
  for (int start = 0; start < x.chunks; start += kAhead) {
    float total[kAhead] = {}, added[kAhead] = {};
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (start + i >= x.chunks) continue;
      total[i] = load(totals + (chunk_at(start + i) * x.channels));
      added[i] = load(entries + (chunk_at(start + i) * per_image));
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (start + i < x.chunks) store(entries + (chunk_at(start + i) * per_image), state);
      state = (expf(total[i] * a) * state) + added[i];
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kWarpSize, 12) selective_forward(Arguments<T> x) {
  KEEL_EACH_CHUNK {
    Chunk<T> chunk(x, shared_memory<ChunkShared>(), index);
    Steps input = chunk.read(x.in.u), y = chunk.direction > 0 ? chunk.read(x.y) : Steps();
    const Steps delta = chunk.delta().value;
    const float d = chunk.parameter(x.in.d);
    KEEL_EACH_STEP {
      y[t] += d * input[t];
      input[t] *= delta[t];
    }
#pragma unroll 1
    for (int n = 0; n < x.state_size; ++n) {
      const float a = chunk.parameter(x.in.a, x.state_size, n);
      float state = chunk.summary(x.states, x.state_size, n);
      Steps h = chunk.b(n);
      KEEL_EACH_STEP h[t] = state = (decay_of(delta[t], a) * state) + (input[t] * h[t]);
      const Steps c = chunk.c(n);
      KEEL_EACH_STEP y[t] += c[t] * h[t];
    }
    chunk.write(x.y, y);
  }
}

struct BackwardShared {
  ChunkShared chunk;
  /// For each channel the slope of the softplus, and later the gradient of its argument.
  SharedSteps grad_s[kWarpSize];
  /// Each lane writes a column, and then sums along a row.
  float square[kWarpSize][kWarpSize + 1];
};

/// The backward pass of one chunk. Its block adds up the gradients of the parameters over its chunks, in place.
template <class T>
class Backward {
 public:
  KEEL_INLINE Backward(const Arguments<T>& x, int index)
      : x_(x),
        shared_(shared_memory<BackwardShared>()),
        chunk_(x, shared_.chunk, index),
        is_first_(index == static_cast<int>(block_index().y)) {}

  KEEL_INLINE void run() {
    const int lane = thread_index();
    u_ = chunk_.read(x_.in.u), dy_ = chunk_.read(x_.grad_y);
    const auto [delta, slope] = chunk_.delta();
    delta_ = delta;
    shared_.grad_s[lane].set(slope);
#pragma unroll 1
    for (int n = 0; n < x_.state_size; ++n) through_state(n);

    Steps grad_s = shared_.grad_s[lane].get(), grad_u = chunk_.direction > 0 ? chunk_.read(x_.grad_u_sums) : Steps();
    const float d = chunk_.parameter(x_.in.d);
    float grad_bias = 0, grad_d = 0;
    KEEL_EACH_STEP {
      grad_u[t] += (d * dy_[t]) + (delta_[t] * grad_input_[t]);
      grad_s[t] *= grad_delta_[t] + (u_[t] * grad_input_[t]);
      grad_bias += grad_s[t];
      grad_d += dy_[t] * u_[t];
    }
    chunk_.direction + 1 < x_.directions ? chunk_.write(x_.grad_u_sums, grad_u) : chunk_.write(x_.grad.u, grad_u);
    add_to(x_.grad.dt_bias, 1, 0, grad_bias);
    add_to(x_.grad.d, 1, 0, grad_d);
    shared_.grad_s[lane].set(grad_s);
#pragma unroll 1
    for (int first = 0; first < x_.rank; first += kWarpSize) through_projection(grad_s, first);
  }

 private:
  KEEL_INLINE void through_state(int n) {
    const int lane = thread_index();
    const float a = chunk_.parameter(x_.in.a, x_.state_size, n);
    float h = chunk_.summary(x_.states, x_.state_size, n), g = chunk_.summary(x_.adjoints, x_.state_size, n);
    const Steps b = chunk_.b(n);
    Steps before;
    KEEL_EACH_STEP {
      before[t] = h;
      h = (decay_of(delta_[t], a) * h) + (delta_[t] * u_[t] * b[t]);
      store(&shared_.square[kSteps + t][lane], dy_[t] * h);
    }
    const Steps c = chunk_.c(n);
    float grad_a = 0;
#pragma unroll
    for (int t = kSteps - 1; t >= 0; --t) {
      g += dy_[t] * c[t];
      grad_input_[t] += g * b[t];
      store(&shared_.square[t][lane], g * delta_[t] * u_[t]);
      g *= decay_of(delta_[t], a);
      grad_delta_[t] += g * before[t] * a;
      grad_a += g * before[t] * delta_[t];
    }
    add_to(x_.grad.a, x_.state_size, n, grad_a);

    // The first 16 lanes have the steps of B, and the others those of C.
    sync_block();
    float sum = 0;
#pragma unroll 8
    for (int channel = 0; channel < kWarpSize; ++channel) sum += load(&shared_.square[lane][channel]);
    const std::int64_t token = load(&shared_.chunk.tokens[lane % kSteps]);
    const int column = x_.rank + (lane / kSteps * x_.state_size) + n;
    if (lane % kSteps < chunk_.steps) store(grad_x() + (token * x_.width()) + column, sum);
    sync_block();
  }

  /// For 32 of the rank. A lane has a channel of dt_weight's gradient, and then a column of rho's.
  KEEL_INLINE void through_projection(const Steps& grad_s, int first) {
    const int lane = thread_index(), count = x_.rank - first < kWarpSize ? x_.rank - first : kWarpSize;
#pragma unroll 1
    for (int r = first; r < first + count; r += kAhead) {
      const Ahead weights = chunk_.rows_from(x_.in.dt_weight, chunk_.direction, r);
      const Ahead sums = is_first_ ? Ahead() : chunk_.rows_from(x_.grad.dt_weight, part(), r);
      const SharedSteps* rho = chunk_.rho_from(r);
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (r + i >= x_.rank) break;
        const Steps factors = rho[i].get();
        float sum = 0;
        KEEL_EACH_STEP sum += grad_s[t] * factors[t];
        if (chunk_.has_channel) store(x_.grad.dt_weight + chunk_.offset(part(), x_.rank, r + i), sums.at[i] + sum);
        store(&shared_.square[r + i - first][lane], weights.at[i]);
      }
    }
    sync_block();
    if (lane < count) {
      Steps grad_rho;
#pragma unroll 2
      for (int channel = 0; channel < kWarpSize; ++channel) {
        const float weight = load(&shared_.square[lane][channel]);
        const Steps theirs = shared_.grad_s[channel].get();
        KEEL_EACH_STEP grad_rho[t] += weight * theirs[t];
      }
      chunk_.scatter(grad_x() + first + lane, x_.width(), grad_rho);
    }
    sync_block();
  }

  /// This block's [T, R + 2 N].
  [[nodiscard]] KEEL_INLINE float* grad_x() const {
    const std::int64_t image = (((std::int64_t{chunk_.slot} * x_.tiles) + chunk_.tile) * x_.batch) + chunk_.image;
    return x_.grad_x_parts + (image * x_.tokens * x_.width());
  }

  /// This block's place in the gradient of a parameter, which is [segments, B, G, rows, E].
  [[nodiscard]] KEEL_INLINE std::int64_t part() const {
    return (((std::int64_t{block_index().y} * x_.batch) + chunk_.image) * x_.directions) + chunk_.direction;
  }

  KEEL_INLINE void add_to(float* gradient, int rows, int row, float term) const {
    if (!chunk_.has_channel) return;
    float* sum = gradient + chunk_.offset(part(), rows, row);
    store(sum, is_first_ ? term : load(sum) + term);
  }

  const Arguments<T>& x_;
  BackwardShared& shared_;
  Chunk<T> chunk_;
  bool is_first_;
  /// `grad_input_` is for delta u, and `grad_delta_` for delta in the decay.
  Steps u_, dy_, delta_, grad_input_, grad_delta_;
};

template <class T>
__global__ void __launch_bounds__(kWarpSize, 8) selective_backward(Arguments<T> x) {
  KEEL_EACH_CHUNK Backward<T>(x, index).run();
}

/// A thread has one of [B, T, R + 2 N], and block z a slot.
template <class T>
__global__ void __launch_bounds__(kFlatThreads) selective_sum_of_tiles(Arguments<T> x) {
  const std::int64_t size = std::int64_t{x.batch} * x.tokens * x.width(), own = flat_index(), slot = block_index().z;
  if (own >= size) return;
  float sum = 0;
  for (int tile = 0; tile < x.tiles; ++tile) sum += load(x.grad_x_parts + (((slot * x.tiles) + tile) * size) + own);
  const std::int64_t row = (own / x.width() * x.directions) + x.first_direction + slot;
  store(x.grad.x + (row * x.width()) + (own % x.width()), T(sum));
}

#undef KEEL_EACH_CHUNK

/// The numbers of values in the arrays of a Layout, for one slot.
struct Counts {
  explicit Counts(const Sequences& shape)
      : chunks(divide_up(shape.tokens, kSteps)),
        tiles(divide_up(shape.heads, kWarpSize)),
        slots(std::clamp<std::int64_t>(kSteps / shape.head_size, 1, shape.directions)),
        totals(shape.batch * chunks * shape.heads),
        states(totals * shape.head_size),
        u(shape.batch * shape.tokens * shape.heads),
        x(shape.batch * shape.tokens * x_width(shape)) {}

  /// A round has as many directions as keep its states within the size of y.
  std::int64_t chunks, tiles, slots, totals, states, u, x;
};

ScanPlan plan(const Sequences& shape, int multiprocessors) {
  constexpr std::int64_t kWarpsPerMultiprocessor = 16, kFloat = sizeof(float);
  const Counts count(shape);
  const std::int64_t element = element_bytes(shape), directions = shape.directions;
  const std::int64_t wanted = divide_up(kWarpsPerMultiprocessor * multiprocessors, shape.batch * count.tiles);
  // The traffic leaves out the parameters and their gradients, and counts x once for all tiles: those come from the
  // cache.
  const std::int64_t inputs = 2 * element * (count.u + count.x), sums = 2 * kFloat * (directions - 1) * count.u;
  const std::int64_t carried = kFloat * (count.totals + (4 * count.states));
  const std::int64_t both = (directions * (inputs + (kFloat * count.totals) + carried)) + sums;
  const std::int64_t grad_x = ((2 * kFloat * count.tiles) + element) * count.x;
  return {.segments = divide_up(count.chunks, divide_up(count.chunks, wanted)),
          .forward_scratch_bytes = kFloat * count.slots * (count.totals + count.states),
          .backward_scratch_bytes =
              kFloat * ((count.slots * (count.totals + (2 * count.states) + (count.tiles * count.x))) + count.u),
          .forward_traffic_bytes = both + (kFloat * count.u),
          .backward_traffic_bytes =
              both + (directions * ((2 * kFloat * count.u) + carried + grad_x)) + (element * count.u)};
}

template <class T, bool kBackward>
void run_rounds(const ScanCall& call) {
  constexpr std::int64_t kMostInY = 65535;
  const Sequences& shape = call.shape;
  const Counts count(shape);
  const auto small = [](std::int64_t size) { return static_cast<int>(size); };
  Arguments<T> x({small(shape.batch), small(shape.tokens), small(shape.heads), small(shape.directions),
                  small(shape.rank), small(shape.head_size), small(count.chunks), small(count.tiles),
                  small(shape.columns), small(shape.cross_columns), shape.reversed},
                 call);
  x.totals = static_cast<float*>(call.scratch);
  x.states = x.totals + (count.slots * count.totals);
  if constexpr (kBackward) {
    x.adjoints = x.states + (count.slots * count.states);
    x.grad_x_parts = x.adjoints + (count.slots * count.states);
    x.grad_u_sums = x.grad_x_parts + (count.slots * count.tiles * count.x);
  }
  const std::int64_t warps = shape.batch * count.tiles, chunks = std::min(count.chunks, kMostInY);
  for (; x.first_direction < x.directions; x.first_direction += small(count.slots)) {
    const std::int64_t slots = std::min(count.slots, shape.directions - x.first_direction);
    x.first_slot = 0;
    launch<ChunkShared>(selective_summaries<T, kBackward>, dim3(warps, chunks, slots), kWarpSize, call.stream, x);
    launch<int>(selective_carry, dim3(divide_up(count.states / count.chunks, kFlatThreads), kBackward ? 2 : 1, slots),
                kFlatThreads, call.stream, CarryArguments{x, x.in.a});
    for (; x.first_slot < slots; ++x.first_slot) {
      if constexpr (kBackward) {
        launch<BackwardShared>(selective_backward<T>, dim3(warps, call.plan.segments), kWarpSize, call.stream, x);
      } else {
        launch<ChunkShared>(selective_forward<T>, dim3(warps, chunks), kWarpSize, call.stream, x);
      }
    }
    if constexpr (kBackward) {
      launch<int>(selective_sum_of_tiles<T>, dim3(divide_up(count.x, kFlatThreads), 1, slots), kFlatThreads,
                  call.stream, x);
    }
  }
}

template <bool kBackward>
void run_pass(const ScanCall& call) {
  with_element(call.shape, [&]<class T>() { run_rounds<T, kBackward>(call); });
}

[[maybe_unused]] const bool kIsListed =
    add_scan_kernel({"selective_scan", "chunked", kOldestForRecurrent, kRecurrentElements, recurrent_tolerance, plan,
                     run_pass<false>, run_pass<true>, /*has_fp32_output=*/true});

}  // namespace
}  // namespace keel::kernels::KEEL_GPU::selective
