// The update of all weights, in three passes over pieces of the tensors:
//   measure  each piece's sum of squared gradients
//   decide   the norm, and from it and the counts the factors of this step, which stay in the device's memory
//   apply    unscaling, clipping, the optimiser's step, and the moving average
// The step of some tensors is deferred, because it depends on the whole tensor. `apply` moves only their moments, and
// writes a direction over their gradient. Muon's caller orthogonalises that, and then the rest follows:
//   trust    LAMB only: each tensor's ratio of the norms of its weights and of its direction
//   finish   the step along the direction, and the moving average
// Everything is fp32, at any alignment. Sums have a fixed order, so bits depend on neither threads nor addresses.
// Cost: with AdamW and the average, 4 bytes per weight in `measure` and 36 in `apply`; limited by memory.
#pragma once

#include <cstdint>

#include "kernels/sequence.h"

namespace keel::kernels {

/// The most values in a piece.
inline constexpr std::int64_t kUpdatePieceSize = 16384;

/// A stretch of one parameter and of all that goes with it. A tensor's pieces follow one another.
struct alignas(64) UpdatePiece {
  float* value = nullptr;
  float* gradient = nullptr;
  /// AdamW and LAMB have both moments. Muon has its momentum in the first, and so has SGD, or neither.
  float* first = nullptr;
  float* second = nullptr;
  /// May be null.
  float* average = nullptr;
  std::int32_t count = 0;
  std::int32_t tensor = 0;
  /// In a tensor's first piece, how many it has. Else 0.
  std::int32_t pieces = 0;
  float weight_decay = 0;
  /// This tensor's share of the rate.
  float rate_scale = 1;
  /// Above 0 if its step is deferred: the factor on its direction. Under LAMB and Muon, the others get AdamW's step.
  float direction_scale = 0;
};

/// A moment's decay. All three are rounded from double: in fp32, 1 - 0.999 has only four good digits.
struct MomentDecay {
  float kept = 0;
  float added = 0;
  float log_kept = 0;
};

enum class UpdateAlgorithm : std::uint8_t { kAdamW, kSgd, kLamb, kMuon };

struct UpdateConstants {
  UpdateAlgorithm algorithm = UpdateAlgorithm::kAdamW;
  float rate = 0;
  MomentDecay first, second;
  /// SGD's and Muon's.
  MomentDecay momentum;
  /// Muon's choice, which its AdamW follows too.
  bool nesterov = false;
  float eps = 0;
  /// Infinite for no clipping.
  float clip_norm = 0;
  /// One less the decay of the average, once that has warmed up.
  float least_average_weight = 0;
};

/// What `decide` finds.
struct alignas(32) UpdateStep {
  /// Unscaled, before clipping.
  float grad_norm;
  /// 1 if that is not finite, and then nothing changes. Else 0.
  float skipped;
  /// The first tensor whose gradient is not finite, else the one with the largest.
  float worst;
  /// Takes the loss scale out, and clips.
  float gradient_factor;
  /// AdamW's corrections of bias: rate / (1 - beta1^n) and 1 / sqrt(1 - beta2^n).
  float corrected_rate, root_correction;
  float average_weight;
  /// 1 / (1 - beta1^n)
  float first_correction;
};

/// All pointers, those in the pieces too, are to the memory of the device that runs the passes.
struct UpdateCall {
  const UpdatePiece* pieces = nullptr;
  /// At least 1.
  int count = 0;
  UpdateConstants constants;
  /// Null stands for 1.
  const float* loss_scale = nullptr;
  /// The updates that the optimiser and the average have had, to which `decide` adds. The second may be null.
  float* steps = nullptr;
  float* average_steps = nullptr;
  /// Two for each piece. This and `step` may hold anything before `measure`.
  float* squares = nullptr;
  UpdateStep* step = nullptr;
  /// Whether a GPU is to run the passes after `apply`, and not those up to it.
  bool finishes = false;
};

namespace cpu {
void update_measure(const UpdateCall& call, Range pieces);
void update_decide(const UpdateCall& call);
void update_apply(const UpdateCall& call, Range pieces);
void update_trust(const UpdateCall& call);
void update_finish(const UpdateCall& call, Range pieces);
}  // namespace cpu

/// Only in a CUDA build. Queues the passes, a launch each, on a cudaStream_t of the current device.
namespace on_card {
void update(const UpdateCall& call, void* stream);
}

}  // namespace keel::kernels
