#include <algorithm>
#include <cfloat>
#include <numeric>
#include <span>

#include "kernels/cpu/target_config.h"
#include "kernels/update/update.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/update/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {
namespace {

#include "kernels/update/maths-inl.h"

/// A pack's place in a piece. A tensor that is absent, and the values past the end, read as zeros.
template <bool kWhole>
struct Position {
  [[nodiscard]] HWY_INLINE Pack read(const float* from) const {
    if (from == nullptr) return 0.0F;
    if (kWhole) return load_pack(from + at);
    float padded[Pack::kSize] = {};
    std::copy(from + at, from + count, padded);
    return load_pack(padded);
  }

  HWY_INLINE void write(float* to, const Pack& x) const {
    if (to == nullptr) return;
    float padded[Pack::kSize];
    store_pack(kWhole ? to + at : padded, x);
    if (!kWhole) std::copy_n(padded, count - at, to + at);
  }

  int at, count;
};

template <class Action>
HWY_INLINE void for_each_position(const UpdatePiece& piece, const Action& action) {
  int at = 0;
  for (; at + Pack::kSize <= piece.count; at += Pack::kSize) action(Position<true>{at, piece.count});
  if (at < piece.count) action(Position<false>{at, piece.count});
}

void measure(const UpdateCall& call, Range range) {
  for (std::int64_t index = range.begin; index < range.end; ++index) {
    const UpdatePiece piece = call.pieces[index];
    Pack sum = 0.0F;
    for_each_position(piece, [&](auto position) HWY_ATTR {
      const Pack g = position.read(piece.gradient);
      sum += g * g;
    });
    call.squares[index] = sum_of(sum);
  }
}

void decide(const UpdateCall& call) {
  GradientNorms all = no_norms();
  for (int index = 0; index < call.count; index += call.pieces[index].pieces) {
    double sum = 0;
    for (const float squares : std::span(call.squares + index, call.pieces[index].pieces)) sum += squares;
    all = joined(all, norm_of(call.pieces[index].tensor, sum));
  }
  *call.step = decided(call.constants, all, call.loss_scale != nullptr ? *call.loss_scale : 1, *call.steps,
                       call.average_steps != nullptr ? *call.average_steps : 0);
  *call.steps += 1 - call.step->skipped;
  if (call.average_steps != nullptr) *call.average_steps += 1 - call.step->skipped;
}

void write_direction(const UpdateCall& call, std::int64_t index) {
  const UpdateConstants constants = call.constants;
  const UpdateStep step = *call.step;
  const UpdatePiece piece = call.pieces[index];
  Pack weight_squares = 0.0F, direction_squares = 0.0F;
  for_each_position(piece, [&](auto position) HWY_ATTR {
    const Pack w = position.read(piece.value);
    Pack m = position.read(piece.first), v = position.read(piece.second);
    const Pack direction = direction_of(constants, step, piece, w, position.read(piece.gradient), m, v);
    position.write(piece.gradient, direction);
    position.write(piece.first, m);
    position.write(piece.second, v);
    weight_squares += w * w;
    direction_squares += direction * direction;
  });
  call.squares[index] = sum_of(weight_squares);
  call.squares[call.count + index] = sum_of(direction_squares);
}

void apply(const UpdateCall& call, Range range) {
  // Copies, which no store can change, so that they stay in registers.
  const UpdateConstants constants = call.constants;
  const UpdateStep step = *call.step;
  if (step.skipped != 0) return;
  for (std::int64_t index = range.begin; index < range.end; ++index) {
    const UpdatePiece piece = call.pieces[index];
    if (piece.direction_scale > 0) {
      write_direction(call, index);
      continue;
    }
    for_each_position(piece, [&](auto position) HWY_ATTR {
      Pack w = position.read(piece.value), m = position.read(piece.first), v = position.read(piece.second);
      const Pack average = position.read(piece.average);
      optimizer_step(constants, step, piece, w, position.read(piece.gradient), m, v);
      position.write(piece.value, w);
      position.write(piece.first, m);
      position.write(piece.second, v);
      position.write(piece.average, averaged(step, average, w));
    });
  }
}

/// Leaves each piece's ratio in the place of its first sum.
void trust(const UpdateCall& call) {
  if (call.step->skipped != 0) return;
  for (int index = 0; index < call.count; index += call.pieces[index].pieces) {
    if (call.pieces[index].direction_scale == 0) continue;
    const std::span weights(call.squares + index, call.pieces[index].pieces);
    const std::span direction(weights.data() + call.count, weights.size());
    std::ranges::fill(weights, trust_ratio(std::accumulate(weights.begin(), weights.end(), 0.0),
                                           std::accumulate(direction.begin(), direction.end(), 0.0)));
  }
}

void finish(const UpdateCall& call, Range range) {
  const UpdateConstants constants = call.constants;
  const UpdateStep step = *call.step;
  if (step.skipped != 0) return;
  for (std::int64_t index = range.begin; index < range.end; ++index) {
    const UpdatePiece piece = call.pieces[index];
    if (piece.direction_scale == 0) continue;
    const float ratio = call.squares[index];
    for_each_position(piece, [&](auto position) HWY_ATTR {
      const Pack w = finished(constants, piece, ratio, position.read(piece.value), position.read(piece.gradient));
      position.write(piece.value, w);
      position.write(piece.average, averaged(step, position.read(piece.average), w));
    });
  }
}

}  // namespace
}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::kernels::cpu {

HWY_EXPORT(measure);
HWY_EXPORT(decide);
HWY_EXPORT(apply);
HWY_EXPORT(trust);
HWY_EXPORT(finish);

void update_measure(const UpdateCall& call, Range pieces) { HWY_DYNAMIC_DISPATCH(measure)(call, pieces); }
void update_decide(const UpdateCall& call) { HWY_DYNAMIC_DISPATCH(decide)(call); }
void update_apply(const UpdateCall& call, Range pieces) { HWY_DYNAMIC_DISPATCH(apply)(call, pieces); }
void update_trust(const UpdateCall& call) { HWY_DYNAMIC_DISPATCH(trust)(call); }
void update_finish(const UpdateCall& call, Range pieces) { HWY_DYNAMIC_DISPATCH(finish)(call, pieces); }

}  // namespace keel::kernels::cpu
#endif
