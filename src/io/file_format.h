// Tells the format of a weights file by its first bytes, whatever its name says.
#pragma once

#include <cstdint>

#include "core/files.h"
#include "keel/error.h"

namespace keel::io {

enum class FileFormat : std::uint8_t { kSafetensors, kPthZip, kPthStream, kJson, kOther };

FileFormat format_of(const File& file);
inline bool is_pth(FileFormat format) { return format == FileFormat::kPthZip || format == FileFormat::kPthStream; }

/// The file could be read, but its bytes are wrong.
class DamagedFile : public InputError {
 public:
  using InputError::InputError;
};

/// Throws DamagedFile for what people most often have in place of weights, such as a Git LFS pointer or a web page.
void refuse_mistaken_file(const File& file);

}  // namespace keel::io
