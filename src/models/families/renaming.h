// From the keys of other code bases to those of timm and DINOv2, which are Keel's.
#pragma once

#include "keel/weights.h"

namespace keel::models {

/// What the keys showed of their origin before they were renamed.
struct Traces {
  bool is_hugging_face = false;
  bool is_proteus = false;
  bool has_decoder = false;
  bool has_distillation_token = false;
};

/// Also drops what only served to train the model: a decoder, a teacher, a pooler. It leaves unknown keys alone.
Traces rename_to_originals(NamedTensors& tensors);

}  // namespace keel::models
