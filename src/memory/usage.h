// What a rank will hold in memory, worked out from the settings alone.
#pragma once

#include <cstdint>
#include <optional>

#include "core/compute.h"
#include "models/stages.h"

namespace keel::memory {

/// How a rank fits its work into memory. None of it changes the batch or the rate.
struct MemoryPlan {
  /// The most images in a pass. A share is split evenly, so a pass may have fewer.
  std::int64_t micro_batch = 1;
  std::int64_t recomputed_layers = 0;
  std::int64_t evaluation_batch = 1;
  /// Whether checkpoints are written from a copy of the whole state on the host, while training goes on.
  bool saves_in_background = false;
  /// This many of the last layers keep all their activations. The layers between them and the recomputed ones run their
  /// cheap operators again.
  std::int64_t keeping_layers = 0;

  [[nodiscard]] std::int64_t passes(std::int64_t share) const { return (share + micro_batch - 1) / micro_batch; }
  /// The images in the largest pass.
  [[nodiscard]] std::int64_t images_per_pass(std::int64_t share) const {
    return (share + passes(share) - 1) / passes(share);
  }
};

/// What a rank has to do.
struct Workload {
  /// Describes training on the largest share of a batch among that many ranks. Requires settings that make a model.
  Workload(const Settings& all, const Compute& where, std::int64_t ranks = 1);

  Settings settings;
  Compute compute;
  models::Stages stages;
  Footprint model;
  /// Whether the architecture states no footprint.
  bool is_guess;
  /// The rank's images in each update.
  std::int64_t share;
  bool exchanges_gradients;
  bool trains = true;
  bool evaluates = false;
  /// Whether it writes a checkpoint and then trains on.
  bool saves_midway = false;
  /// The teacher of a distillation, with the size at which it sees the images.
  std::optional<ModelSettings> teacher;
  /// The images of each update that the student sees a second time, masked.
  std::int64_t masked_images = 0;
  /// What kNN holds in an evaluation, in bytes.
  double neighbours = 0;
};

/// The parts of the memory, in bytes. For a GPU, the loader and saving are on the host.
struct MemoryUse {
  /// The weights with their casts.
  double weights = 0;
  double teacher = 0;
  double gradients = 0;
  double optimizer = 0;
  double ema = 0;
  double activations = 0;
  double loader = 0;
  double evaluation = 0;
  double saving = 0;
  /// The most on the device at once, without the program. Not all parts are held at the same time.
  double peak = 0;
};

MemoryUse estimate_memory(const Workload& work, const MemoryPlan& plan);

/// What training holds for each image that the model sees in a micro-batch.
double activations_per_image(const Workload& work, const MemoryPlan& plan);

}  // namespace keel::memory
