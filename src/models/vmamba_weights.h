// Recognises VMamba's bare weights, and reads its settings off their keys and shapes.
#pragma once

#include <optional>

#include "keel/backbone.h"

namespace keel::models::vmamba {

/// Brings the keys and shapes of VMamba's earlier releases to today's. False, with nothing changed, for the tensors of
/// another model.
bool modernise(NamedTensors& tensors);

/// Architecture::infer. Of a detector or a segmenter it keeps the backbone.
std::optional<Architecture::Inferred> infer(NamedTensors& tensors);

}  // namespace keel::models::vmamba
