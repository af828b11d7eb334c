// Weights that Keel did not write: whose they are, and the model and the preprocessing that go with them.
//
// renaming.cpp gives the tensors Keel's names, the registered backbones infer their sizes from the shapes, and
// notes.cpp reads any config that came along. What is still open is taken from the family's conventions, or asked of
// the user.
#pragma once

#include <vector>

#include "keel/weights.h"
#include "weights/families/entries.h"

namespace keel::weights {

/// Whether the architecture is Keel's own, and not one that a user's program has registered.
bool is_built_in(const std::string& arch);

/// Gives the tensors Keel's names, drops those that are no part of the model, and fills in the class names.
/// Throws InputError for a model that Keel does not have, or whose notes have an entry that it does not know.
Recognised recognise(Weights& weights);

/// The image size whose grid the position table has. DINOv2 is used at another.
ImageSize size_of_positions(const NamedTensors& tensors, const ModelSettings& model);

// The first step of `recognise`, in renaming.cpp.

/// What the keys showed of their origin before they were renamed.
struct KeyHints {
  bool is_hugging_face = false;
  bool is_proteus = false;
  bool has_decoder = false;
  bool has_distillation_token = false;
  /// Layer scale as gamma_1 and gamma_2.
  bool has_bare_gammas = false;
  /// Meta's DINOv3 stores these.
  std::vector<double> rope_periods;
  /// DINOv3's norm for the class token of small crops, which only its satellite models and its largest have.
  bool has_local_norm = false;
};

/// Also drops what only served to train the model: a decoder, a teacher, a pooler, a text tower. It leaves unknown keys
/// alone.
KeyHints rename_to_originals(NamedTensors& tensors);

/// Takes off the first part of the keys if all share it, as Lightning's `model.`, and drops the tensors of a loss that
/// stand beside that part. False if they share none: a tensor outside the model may be a part of its result.
bool remove_common_prefix(NamedTensors& tensors);

}  // namespace keel::weights
