// Renames the keys of other code bases to those of timm and DINOv2, which are Keel's.
#pragma once

#include "keel/weights.h"

namespace keel::weights {

/// What the keys showed of their origin before they were renamed.
struct KeyHints {
  bool is_hugging_face = false;
  bool is_proteus = false;
  bool has_decoder = false;
  bool has_distillation_token = false;
  /// Layer scale as gamma_1 and gamma_2.
  bool has_bare_gammas = false;
};

/// Also drops what only served to train the model: a decoder, a teacher, a pooler. It leaves unknown keys alone.
KeyHints rename_to_originals(NamedTensors& tensors);

/// Takes off the first part of the keys if all share it, as Lightning's `model.`, and drops the tensors of a loss that
/// stand beside that part. False if they share none: a tensor outside the model may be a part of its result.
bool remove_common_prefix(NamedTensors& tensors);

}  // namespace keel::weights
