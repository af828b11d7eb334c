// The files ckpt_epoch_N.pth that new-vrwkv's main.py writes.
#pragma once

#include <optional>

#include "config/sources.h"
#include "core/files.h"
#include "run/checkpoint.h"

namespace keel::new_vrwkv {

/// Reads the weights, their average, the state of the optimiser and the loss scale. Throws InputError.
run::ImportedCheckpoint read_checkpoint(const fs::path& path);

/// The keys of its config that describe the training, and not one launch of it. The rates are already scaled. Throws
/// InputError.
config::Assignments recipe_of_checkpoint(const fs::path& path);

/// The folder's checkpoint of the latest epoch.
std::optional<fs::path> newest_checkpoint(const fs::path& folder);

}  // namespace keel::new_vrwkv
