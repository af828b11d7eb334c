// The files ckpt_epoch_N.pth that new-vrwkv's main.py writes.
#pragma once

#include <optional>

#include "config/sources.h"
#include "core/files.h"
#include "run/checkpoint.h"

namespace keel::new_vrwkv {

/// Throws InputError.
train::ImportedCheckpoint read_checkpoint(const fs::path& path);

/// The keys of its config that describe the training, and not one start of it. The rates are already scaled. Throws
/// InputError.
config::Assignments recipe_of_checkpoint(const fs::path& path);

/// That of the latest epoch.
std::optional<fs::path> newest_checkpoint(const fs::path& folder);

}  // namespace keel::new_vrwkv
