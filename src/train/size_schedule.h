// The image sizes of a run under train.progressive, after EfficientTrain++ (Wang et al., 2024).
#pragma once

#include <cstdint>
#include <vector>

#include "distill/teacher.h"
#include "memory/usage.h"

namespace keel::train {

/// A part of a run. All of a run's stages get the same share of its compute.
struct SizeStage {
  /// What train.progressive_sides asks for, and the nearest size that the model takes.
  ImageSize wanted, size;
  /// The compute of an update, of which one at the full size has run::kFullUpdate.
  std::int64_t cost = 0;
  /// The factor on RandAugment's magnitude.
  double strength = 1;
  /// So many of these images need no more memory than one of the full size. It is 1 if train.micro_batch is set.
  double images_per_full_image = 1;
};

/// Without train.progressive there is one stage, at the full size. `teacher` may be null.
std::vector<SizeStage> size_stages(const memory::Workload& work, const distill::Teacher* teacher);

/// Passes a black image of each smaller size through the model, which is on the device, and through any teacher, which
/// is loaded. Throws InputError if one of them fails, as a backbone may that was written for a single size.
void try_sizes(const std::vector<SizeStage>& stages, Backbone& model, const distill::Teacher* teacher,
               const memory::Workload& work);

}  // namespace keel::train
