// What a file is, by its first bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/files.h"

namespace keel::io {

enum class FileFormat : std::uint8_t { kSafetensors, kPthZip, kPthStream, kJson, kOther };

FileFormat format_of(const File& file);

struct Mistake {
  std::string cause;
  std::string fix;
};

/// Names the files that people most often have in place of weights.
std::optional<Mistake> mistaken_for_weights(const File& file);

}  // namespace keel::io
