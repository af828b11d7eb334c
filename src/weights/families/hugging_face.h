// The config.json and the preprocessor_config.json of transformers.
#pragma once

#include "weights/families/entries.h"

namespace keel::weights {

// All throw InputError for an entry that Keel can neither follow nor ask the user to replace.

void read_transformers_config(Entries config, Findings& findings);

/// Reads what the config of any class may hold.
void read_common_entries(Entries& config, const ModelSettings& model);

/// `model_type` is that of config.json, or null. It decides the class of a processor that names none.
void read_processor(Entries processor, const Note& model_type, Findings& findings);

}  // namespace keel::weights
