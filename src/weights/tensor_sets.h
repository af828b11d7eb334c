// Operations on whole sets of named tensors.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/keel_file.h"
#include "keel/weights.h"

namespace keel::weights {

/// Copies each tensor of `from` into its namesake. If names or shapes differ it copies none, and says how they differ.
[[nodiscard]] std::optional<std::string> copy_tensors(const NamedTensors& from, const NamedTensors& to);

/// The same from the tensors of a file whose names begin with `prefix`. It holds one of them at a time.
[[nodiscard]] std::optional<std::string> copy_tensors(const io::KeelFile& from, std::string_view prefix,
                                                      const NamedTensors& to);

void add_with_prefix(NamedTensors& to, std::string_view prefix, const NamedTensors& tensors);

/// The name of the first tensor with a NaN or an infinity. Waits for the device.
std::optional<std::string> first_not_finite(const NamedTensors& tensors);

}  // namespace keel::weights
