// The update on a GPU. A block has one piece, and each of its threads a pack at a time.
#include <cfloat>

#include "kernels/cuda/pack.h"
#include "kernels/update/update.h"

namespace keel::kernels::KEEL_GPU {
namespace {

using Pack = PackOf<4>;
using StoredFloats = StoredPack<float, Pack::kSize>;

#include "kernels/update/maths-inl.h"

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kStride = kThreads * Pack::kSize;

/// A pack's place in a piece. A tensor that is absent, and the values past the end, read as zeros.
struct Position {
  [[nodiscard]] KEEL_INLINE bool is_one_access(const float* tensor) const {
    return at + Pack::kSize <= count && reinterpret_cast<std::uintptr_t>(tensor) % sizeof(Pack) == 0;
  }

  [[nodiscard]] KEEL_INLINE Pack read(const float* from) const {
    Pack x = 0.0F;
    if (from == nullptr) return x;
    if (is_one_access(from)) return StoredFloats(from + at).values();
#pragma unroll
    for (int i = 0; i < Pack::kSize; ++i) {
      if (at + i < count) x.parts[i] = load(from + at + i);
    }
    return x;
  }

  KEEL_INLINE void write(float* to, const Pack& x) const {
    if (to == nullptr) return;
    if (is_one_access(to)) {
      StoredFloats(x).store_to(to + at);
      return;
    }
#pragma unroll
    for (int i = 0; i < Pack::kSize; ++i) {
      if (at + i < count) store(to + at + i, x.parts[i]);
    }
  }

  int at, count;
};

/// The sum over the block, all of whose threads must call. `of_warp` is kWarps floats of shared memory.
KEEL_INLINE void store_sum(float* to, const Pack& sums, float* of_warp) {
  float sum = sum_of(sums);
  for (int bit = 1; bit < kWarpSize; bit *= 2) sum += shuffle_xor(kAllLanes, sum, bit);
  if (thread_index() % kWarpSize == 0) store(of_warp + (thread_index() / kWarpSize), sum);
  sync_block();
  if (thread_index() > 0) return;
  for (int warp = 1; warp < kWarps; ++warp) sum += load(of_warp + warp);
  store(to, sum);
}

__global__ void __launch_bounds__(kThreads) update_measure(UpdateCall call) {
  constexpr int kInFlight = 4;  // loads per thread, to hide their latency
  const UpdatePiece piece = load(call.pieces + block_index().x);
  Pack sums = 0.0F;
  for (int at = thread_index() * Pack::kSize; at < piece.count; at += kInFlight * kStride) {
    Pack g[kInFlight];
#pragma unroll
    for (int n = 0; n < kInFlight; ++n) g[n] = Position{at + (n * kStride), piece.count}.read(piece.gradient);
#pragma unroll
    for (const Pack& each : g) sums += each * each;
  }
  store_sum(call.squares + block_index().x, sums, shared_memory<float[kWarps]>());
}

/// One block.
__global__ void __launch_bounds__(kThreads) update_decide(UpdateCall call) {
  GradientNorms all = no_norms();
  for (int index = thread_index(); index < call.count; index += kThreads) {
    const UpdatePiece piece = load(call.pieces + index);
    double sum = 0;
    for (int i = 0; i < piece.pieces; ++i) sum += load(call.squares + index + i);
    if (piece.pieces > 0) all = joined(all, norm_of(piece.tensor, sum));
  }
  GradientNorms* of_thread = shared_memory<GradientNorms[kThreads]>();
  store(of_thread + thread_index(), all);
  sync_block();
  if (thread_index() > 0) return;
  for (int thread = 1; thread < kThreads; ++thread) all = joined(all, load(of_thread + thread));

  const float steps = load(call.steps), average_steps = call.average_steps != nullptr ? load(call.average_steps) : 0;
  const UpdateStep step =
      decided(call.constants, all, call.loss_scale != nullptr ? load(call.loss_scale) : 1, steps, average_steps);
  store(call.step, step);
  store(call.steps, steps + (1 - step.skipped));
  if (call.average_steps != nullptr) store(call.average_steps, average_steps + (1 - step.skipped));
}

KEEL_INLINE void write_direction(const UpdateCall& call, const UpdateStep& step, const UpdatePiece& piece) {
  Pack weight_squares = 0.0F, direction_squares = 0.0F;
  for (Position position{thread_index() * Pack::kSize, piece.count}; position.at < position.count;
       position.at += kStride) {
    const Pack g = position.read(piece.gradient), w = position.read(piece.value);
    Pack m = position.read(piece.first), v = position.read(piece.second);
    const Pack direction = direction_of(call.constants, step, piece, w, g, m, v);
    position.write(piece.gradient, direction);
    position.write(piece.first, m);
    position.write(piece.second, v);
    weight_squares += w * w;
    direction_squares += direction * direction;
  }
  float* of_warp = shared_memory<float[2 * kWarps]>();
  store_sum(call.squares + block_index().x, weight_squares, of_warp);
  store_sum(call.squares + call.count + block_index().x, direction_squares, of_warp + kWarps);
}

__global__ void __launch_bounds__(kThreads) update_apply(UpdateCall call) {
  const UpdateStep step = load(call.step);
  if (step.skipped != 0) return;
  const UpdatePiece piece = load(call.pieces + block_index().x);
  if (piece.direction_scale > 0) {
    write_direction(call, step, piece);
    return;
  }
  for (Position position{thread_index() * Pack::kSize, piece.count}; position.at < position.count;
       position.at += kStride) {
    const Pack g = position.read(piece.gradient);
    Pack w = position.read(piece.value), m = position.read(piece.first), v = position.read(piece.second);
    const Pack average = position.read(piece.average);
    optimizer_step(call.constants, step, piece, w, g, m, v);
    position.write(piece.value, w);
    position.write(piece.first, m);
    position.write(piece.second, v);
    position.write(piece.average, averaged(step, average, w));
  }
}

/// A thread for each piece. That of a tensor's first leaves the ratio in the place of each piece's first sum.
__global__ void __launch_bounds__(kThreads) update_trust(UpdateCall call) {
  const int index = (static_cast<int>(block_index().x) * kThreads) + thread_index();
  if (index >= call.count || load(call.step).skipped != 0) return;
  const UpdatePiece piece = load(call.pieces + index);
  if (piece.direction_scale == 0) return;
  double weights = 0, direction = 0;
  for (int i = index; i < index + piece.pieces; ++i) {
    weights += load(call.squares + i);
    direction += load(call.squares + call.count + i);
  }
  const float ratio = trust_ratio(weights, direction);
  for (int i = index; i < index + piece.pieces; ++i) store(call.squares + i, ratio);
}

__global__ void __launch_bounds__(kThreads) update_finish(UpdateCall call) {
  const UpdateStep step = load(call.step);
  const UpdatePiece piece = load(call.pieces + block_index().x);
  if (step.skipped != 0 || piece.direction_scale == 0) return;
  const float ratio = load(call.squares + block_index().x);
  for (Position position{thread_index() * Pack::kSize, piece.count}; position.at < position.count;
       position.at += kStride) {
    const Pack average = position.read(piece.average);
    const Pack w = finished(call.constants, piece, ratio, position.read(piece.value), position.read(piece.gradient));
    position.write(piece.value, w);
    position.write(piece.average, averaged(step, average, w));
  }
}

}  // namespace

void update(const UpdateCall& call, void* stream) {
  if (call.finishes) {
    if (call.constants.algorithm == UpdateAlgorithm::kLamb) {
      launch<float>(update_trust, dim3((call.count + kThreads - 1) / kThreads), kThreads, stream, call);
    }
    launch<float>(update_finish, dim3(call.count), kThreads, stream, call);
    return;
  }
  launch<float[kWarps]>(update_measure, dim3(call.count), kThreads, stream, call);
  launch<GradientNorms[kThreads]>(update_decide, dim3(1), kThreads, stream, call);
  launch<float[2 * kWarps]>(update_apply, dim3(call.count), kThreads, stream, call);
}

}  // namespace keel::kernels::KEEL_GPU
