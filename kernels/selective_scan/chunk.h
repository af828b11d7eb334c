// What a block of the selective scan's GPU kernels sees: one warp, with a channel in each thread, and 16 steps of one
// direction in each thread's registers.
#pragma once

#include <numbers>

#include "kernels/cuda/pack.h"
#include "kernels/selective_scan/selective_scan.h"

#define KEEL_EACH_STEP _Pragma("unroll") for (int t = 0; t < kSteps; ++t)

namespace keel::kernels::KEEL_GPU::selective {

using Pack = PackOf<4>;
#include "kernels/fused/functions-inl.h"

inline constexpr int kSteps = 16;
/// A loop over values in global memory loads this many at a time, so that it waits once for all of them.
inline constexpr int kAhead = 8;

struct Ahead {
  float at[kAhead] = {};
};

/// A value for each step of a chunk.
struct Steps {
  KEEL_INLINE float& operator[](int t) { return at[t]; }
  KEEL_INLINE float operator[](int t) const { return at[t]; }

  float at[kSteps] = {};
};

/// Steps in shared memory. The fifth part keeps the lanes' rows in different banks.
struct SharedSteps {
  [[nodiscard]] KEEL_INLINE Steps get() const {
    Steps steps;
#pragma unroll
    for (int t = 0; t < kSteps; t += 4) {
      const float4 four = load(&parts[t / 4]);
      steps[t] = four.x, steps[t + 1] = four.y, steps[t + 2] = four.z, steps[t + 3] = four.w;
    }
    return steps;
  }
  KEEL_INLINE void set(const Steps& steps) {
#pragma unroll
    for (int t = 0; t < kSteps; t += 4) {
      store(&parts[t / 4], make_float4(steps[t], steps[t + 1], steps[t + 2], steps[t + 3]));
    }
  }

  float4 parts[(kSteps / 4) + 1];
};

struct ChunkShared {
  /// The token of each step, or the last one past the end.
  alignas(int4) int tokens[kSteps];
  /// 32 columns of x.
  SharedSteps columns[kWarpSize];
};

/// The sizes, and the arrays in fp32 that pass between the kernels. Directions are worked on in rounds, and the arrays
/// have a slot for each direction of a round.
struct Layout {
  int batch, tokens, channels, directions, rank, state_size;
  int chunks, tiles;
  /// Of the even directions, and of the odd ones.
  int columns, cross_columns;
  bool reversed;
  /// The direction in slot 0, and the slot of the blocks with z = 0.
  int first_direction = 0, first_slot = 0;

  /// [slots, B, chunks, E]: the sum of delta over each chunk.
  float* totals = nullptr;
  /// [slots, B, chunks, N, E]: the state that each chunk leaves if it starts from zero, which the carry replaces by the
  /// state that enters it. `adjoints` has the same for the state's gradient, which runs the other way.
  float* states = nullptr;
  float* adjoints = nullptr;
  /// [slots, tiles, B, T, R + 2 N]: the gradient of x from each tile of 32 channels.
  float* grad_x_parts = nullptr;
  /// [B, T, E]: the gradient of u from the directions so far.
  float* grad_u_sums = nullptr;

  [[nodiscard]] __host__ __device__ int width() const { return rank + (2 * state_size); }
};

template <class T>
struct Arguments : Layout {
  template <class Token, class Parameter>
  struct Operands {
    explicit Operands(const auto& all)
        : u(static_cast<Token*>(all[0])),
          x(static_cast<Token*>(all[1])),
          dt_weight(static_cast<Parameter*>(all[2])),
          dt_bias(static_cast<Parameter*>(all[3])),
          a(static_cast<Parameter*>(all[4])),
          d(static_cast<Parameter*>(all[5])) {}

    Token *u, *x;
    Parameter *dt_weight, *dt_bias, *a, *d;
  };

  Arguments(const Layout& layout, const ScanCall& call)
      : Layout(layout),
        in(call.inputs),
        y(static_cast<float*>(call.y)),
        grad_y(static_cast<const float*>(call.grad_y)),
        grad(call.grads) {}

  Operands<const T, const float> in;
  float* y;
  const float* grad_y;
  Operands<T, float> grad;
};

KEEL_INLINE float decay_of(float delta, float a) { return fast_exp2(delta * (a * std::numbers::log2e_v<float>)); }

/// Block x has one tile of one image, and block z one direction. Steps past the end and lanes past the last channel
/// read zeros, and write nothing.
template <class T>
class Chunk {
 public:
  KEEL_INLINE Chunk(const Arguments<T>& x, ChunkShared& shared, int index)
      : image(static_cast<int>(block_index().x) / x.tiles),
        tile(static_cast<int>(block_index().x) % x.tiles),
        slot(x.first_slot + static_cast<int>(block_index().z)),
        direction(x.first_direction + slot),
        channel((tile * kWarpSize) + thread_index()),
        steps(x.tokens - (index * kSteps)),
        has_channel(channel < x.channels),
        x_(x),
        shared_(shared),
        index_(index) {
    sync_block();
    if (thread_index() < kSteps) store(&shared.tokens[thread_index()], token_at((index * kSteps) + thread_index()));
    sync_block();
  }

  /// From a tensor [B, T, E].
  template <class Value>
  [[nodiscard]] KEEL_INLINE Steps read(const Value* tensor) const {
    return has_channel ? gather(tensor + own_start(), x_.channels) : Steps();
  }
  template <class Value>
  KEEL_INLINE void write(Value* tensor, const Steps& values) const {
    if (has_channel) scatter(tensor + own_start(), x_.channels, values);
  }
  template <class Value>
  KEEL_INLINE void scatter(Value* start, int stride, const Steps& values) const {
    for_each_address(start, stride, [&](int t, Value* to) {
      if (t < steps) store(to, Value(values[t]));
    });
  }

  /// The offset of this channel in row `row` of an array [..., rows, E].
  [[nodiscard]] KEEL_INLINE std::int64_t offset(std::int64_t outer, int rows, int row) const {
    return (((outer * rows) + row) * x_.channels) + channel;
  }
  /// From a parameter [G, rows, E].
  [[nodiscard]] KEEL_INLINE float parameter(const float* tensor, int rows = 1, int row = 0) const {
    return has_channel ? load(tensor + offset(direction, rows, row)) : 0;
  }
  /// Consecutive rows of an array [..., R, E].
  [[nodiscard]] KEEL_INLINE Ahead rows_from(const float* array, std::int64_t outer, int first) const {
    Ahead rows;
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (has_channel && first + i < x_.rank) rows.at[i] = load(array + offset(outer, x_.rank, first + i));
    }
    return rows;
  }
  /// From and to an array [slots, B, chunks, rows, E].
  [[nodiscard]] KEEL_INLINE float summary(const float* array, int rows, int row) const {
    return has_channel ? load(array + summary_offset(rows, row)) : 0;
  }
  KEEL_INLINE void set_summary(float* array, int rows, int row, float value) const {
    if (has_channel) store(array + summary_offset(rows, row), value);
  }

  /// Columns of x. The whole block calls these, best in the order of `column`. The result of `rho_from` reaches to the
  /// next multiple of 32, and lasts until the next call.
  [[nodiscard]] KEEL_INLINE const SharedSteps* rho_from(int r) { return column(r); }
  [[nodiscard]] KEEL_INLINE Steps b(int n) { return column(x_.rank + (2 * n))->get(); }
  [[nodiscard]] KEEL_INLINE Steps c(int n) { return column(x_.rank + (2 * n) + 1)->get(); }

  struct Softplus {
    Steps value, slope;
  };
  /// Both are zero past the end, where the state therefore stands still.
  [[nodiscard]] KEEL_INLINE Softplus delta() {
    Steps s;
    const float bias = parameter(x_.in.dt_bias);
    KEEL_EACH_STEP s[t] = bias;
#pragma unroll 1
    for (int first = 0; first < x_.rank; first += kAhead) {
      const Ahead weights = rows_from(x_.in.dt_weight, direction, first);
      const SharedSteps* rho = rho_from(first);
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (first + i >= x_.rank) break;
        const Steps factors = rho[i].get();
        KEEL_EACH_STEP s[t] += factors[t] * weights.at[i];
      }
    }
    Softplus result;
    Curve curve;
    KEEL_EACH_STEP {
      if (t % 4 == 0) {
        Pack four;
        four.parts[0] = s[t], four.parts[1] = s[t + 1], four.parts[2] = s[t + 2], four.parts[3] = s[t + 3];
        curve = log_sigmoid(-four);
      }
      result.value[t] = t < steps ? -curve.value.parts[t % 4] : 0;
      result.slope[t] = t < steps ? curve.slope.parts[t % 4] : 0;
    }
    return result;
  }

  const int image, tile, slot, direction, channel;
  /// Those that are left of the sequence, which may be more than a chunk has.
  const int steps;
  const bool has_channel;

 private:
  [[nodiscard]] KEEL_INLINE int token_at(int step) const {
    if (step >= x_.tokens) step = x_.tokens - 1;
    const int columns = direction % 2 == 0 ? x_.columns : x_.cross_columns, rows = x_.tokens / columns;
    const int place = x_.reversed != (direction % 4 >= 2) ? x_.tokens - 1 - step : step;
    return (place % rows * columns) + (place / rows);
  }
  [[nodiscard]] KEEL_INLINE std::int64_t own_start() const { return offset(image, x_.tokens, 0); }
  [[nodiscard]] KEEL_INLINE std::int64_t summary_offset(int rows, int row) const {
    return offset((((std::int64_t{slot} * x_.batch) + image) * x_.chunks) + index_, rows, row);
  }

  /// Calls `visit(t, address)` for every step.
  template <class Value, class Visit>
  KEEL_INLINE void for_each_address(Value* start, int stride, const Visit& visit) const {
#pragma unroll
    for (int t = 0; t < kSteps; t += 4) {
      const int4 four = load(reinterpret_cast<const int4*>(&shared_.tokens[t]));
      visit(t, start + (std::int64_t{four.x} * stride));
      visit(t + 1, start + (std::int64_t{four.y} * stride));
      visit(t + 2, start + (std::int64_t{four.z} * stride));
      visit(t + 3, start + (std::int64_t{four.w} * stride));
    }
  }

  /// No load is under a condition, so that all are in flight together.
  template <class Value>
  [[nodiscard]] KEEL_INLINE Steps gather(const Value* start, int stride) const {
    Steps values;
    for_each_address(start, stride, [&](int t, const Value* from) { values[t] = static_cast<float>(load(from)); });
    KEEL_EACH_STEP values[t] = t < steps ? values[t] : 0;
    return values;
  }

  /// Columns are numbered in the order of their use: rho, and then B and C in turn. Shared memory holds 32 at a time.
  [[nodiscard]] KEEL_INLINE const SharedSteps* column(int number) {
    if (number / kWarpSize != staged_) {
      staged_ = number / kWarpSize;
      const int own = (staged_ * kWarpSize) + thread_index(), beyond = own - x_.rank;
      const int place = beyond < 0 ? own : x_.rank + (beyond % 2 * x_.state_size) + (beyond / 2);
      const std::int64_t start = ((std::int64_t{image} * x_.tokens * x_.directions) + direction) * x_.width();
      sync_block();
      if (own < x_.width()) {
        shared_.columns[thread_index()].set(gather(x_.in.x + start + place, x_.directions * x_.width()));
      }
      sync_block();
    }
    return &shared_.columns[number % kWarpSize];
  }

  const Arguments<T>& x_;
  ChunkShared& shared_;
  int index_;
  int staged_ = -1;
};

}  // namespace keel::kernels::KEEL_GPU::selective
