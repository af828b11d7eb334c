#pragma once

#include <cstdint>
#include <string>

#include "core/files.h"

namespace keel::weights {

/// The hub names a file in Git LFS by the first, and any other by the second: the SHA-1 of "blob SIZE\0" and its bytes.
enum class HashKind : std::uint8_t { kSha256, kGitBlob };

/// In lower-case hexadecimal. Needs a build that can download.
std::string hash_of(const fs::path& path, HashKind kind);

}  // namespace keel::weights
