// Weights that Keel did not write: whose they are, and the model and the preprocessing that go with them.
//
// renaming.cpp gives the tensors Keel's names, the registered backbones infer their sizes from the shapes, and
// notes.cpp reads any config that came along. What is still open is taken from the family's conventions, or asked of
// the user.
#pragma once

#include "keel/weights.h"
#include "weights/families/entries.h"

namespace keel::weights {

/// Gives the tensors Keel's names, drops those that are no part of the model, and fills in the class names.
/// Throws InputError for a model that Keel does not have, or whose notes have an entry that it does not know.
Recognised recognise(Weights& weights);

/// The image size whose grid the position table has. DINOv2 is used at another.
ImageSize size_of_positions(const NamedTensors& tensors, const ModelSettings& model);

}  // namespace keel::weights
