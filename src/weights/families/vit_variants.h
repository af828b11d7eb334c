// DINOv3, CLIP and SigLIP: what their tensors cannot show is taken from each family's conventions, or asked.
#pragma once

#include <cstdint>
#include <optional>

#include "weights/families/families.h"

namespace keel::weights {

enum class VitVariant : std::uint8_t { kDinov3, kClip, kSiglip };

/// The one whose parts the model has: rotary positions, a norm before the first layer, or no class token.
std::optional<VitVariant> variant_of(const ModelSettings& model);

// For a model that is one of them. The first comes before the notes are read, and the second after.
void assume_for_variant(const Weights& weights, const KeyHints& hints, Recognised& found);
void ask_about_variant(const Weights& weights, const KeyHints& hints, Recognised& found);

}  // namespace keel::weights
