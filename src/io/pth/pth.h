// Reads tensors from the files of torch.save, and writes such files.
#pragma once

#include <optional>

#include "io/keel_file.h"
#include "io/pth/pth_file.h"
#include "keel/weights.h"

namespace keel::io {

/// Each tensor is contiguous, on the CPU, and has its own memory. All bounds are checked before any is read.
NamedTensors read_pth_tensors(PthFile& file, const PickledTensors& tensors);

/// Writes a dict that torch.load(weights_only=True) opens, and beside it in the zip the settings, class names and
/// `trained_on` of the description. Replaces `path` atomically, and equal arguments give equal bytes.
void write_pth(const fs::path& path, const NamedTensors& tensors, const Description& description = {});

/// Empty unless `write_pth` stored one. Throws InputError.
std::optional<Description> read_pth_description(const PthFile& file);

}  // namespace keel::io
