// Weights that Keel did not write: whose they are, and the model and the preprocessing that go with them.
#pragma once

#include <string>
#include <vector>

#include "keel/settings.h"
#include "keel/weights.h"

namespace keel::models {

struct Recognised {
  /// Such as "Hugging Face's ViT".
  std::string family;
  /// The architecture and the preprocessing.
  Settings settings;
  /// The keys whose values the weights' notes have given.
  std::vector<std::string> stated;
  /// What neither they nor the tensors show, in words.
  std::vector<std::string> assumptions;
};

/// Gives the tensors Keel's names, drops those that are no part of the model, and fills in the class names.
/// Throws InputError for a family that Keel does not have.
Recognised recognise(Weights& weights);

/// The image size whose grid the position table has. DINOv2 is used at another.
ImageSize size_of_positions(const NamedTensors& tensors, const ModelSettings& model);

/// Each KEY=VALUE that these tensors would need, without their settings, to be read as that model.
std::vector<std::string> overrides_for_bare(const NamedTensors& tensors, Settings settings);

}  // namespace keel::models
