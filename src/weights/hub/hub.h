// Downloads models from the Hugging Face hub into the cache of Python's huggingface_hub, so that each program finds
// what the other has fetched. One model's part of that cache is:
//   models--OWNER--NAME/blobs/HASH                a file's bytes; HASH.incomplete while they arrive
//   models--OWNER--NAME/snapshots/COMMIT/FILE     a link to its blob
//   models--OWNER--NAME/.no_exist/COMMIT/FILE     empty: that commit has no such file
//   models--OWNER--NAME/refs/REVISION             a commit
//   .locks/models--OWNER--NAME/HASH.lock          held by whoever writes that blob
#pragma once

#include "weights/hub/options.h"

namespace keel::weights {

/// The folder in the cache that has the model's weights and notes, after downloading what it lacks. If the hub fails,
/// it returns what was fetched before, with a warning. Any number of processes may call it at once. Throws InputError.
fs::path fetch_model(const HubName& name, const HubSettings& settings);

}  // namespace keel::weights
