// What timm writes beside its weights.
#pragma once

#include "weights/families/entries.h"

namespace keel::weights {

// Both throw InputError for an entry that Keel can neither follow nor ask the user to replace.

/// Also that of transformers' wrapper around timm.
void read_timm_config(Entries config, Findings& findings);

/// The flags that timm's train.py puts into a checkpoint.
void read_timm_flags(Entries flags, Findings& findings);

}  // namespace keel::weights
