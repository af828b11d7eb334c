// Tensors from and to PyTorch's files.
#pragma once

#include <optional>

#include "io/archive.h"
#include "io/pth/state_dict.h"
#include "keel/weights.h"

namespace keel::io {

/// Each is contiguous, on the CPU, and has memory of its own. None is read before all are known to be in bounds.
NamedTensors read_pth_tensors(PthFile& file, const PickledTensors& tensors);

/// A plain dict of tensors, which torch.load(weights_only=True) opens. The settings, class names and `trained_on` of a
/// description lie beside it in the zip. Replaces `path` atomically, and equal arguments give equal bytes.
void write_pth(const fs::path& path, const NamedTensors& tensors, const Description& description = {});

/// Empty for a file that has none. Throws InputError.
std::optional<Description> read_pth_description(const PthFile& file);

}  // namespace keel::io
