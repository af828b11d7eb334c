// Reads and writes zip archives, for data sets and for .pth files. Keel has its own reader because it needs each
// member's offset: an index stores it, and any thread then reads that member without the archive's directory.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "core/files.h"

namespace keel {

/// The CRC-32 of zip and gzip, which starts from 0.
std::uint32_t extend_crc(std::uint32_t so_far, std::string_view bytes);

struct ZipEntry {
  enum class Kind : std::uint8_t { kStored, kDeflated, kOtherMethod, kEncrypted, kLink };

  /// Where the member's local header begins. Its bytes follow that header.
  std::int64_t offset = 0;
  /// Its size in the archive, and its size when unpacked.
  std::int64_t stored_bytes = 0, bytes = 0;
  std::uint32_t crc = 0;
  Kind kind = Kind::kStored;
};

// These throw InputError for a damaged archive. `place` is how the error names the member.

/// Visits each entry in the order of the archive's directory, which may be zip64's. Each lies within the file.
void list_zip(const File& file, const std::function<void(std::string_view name, const ZipEntry&)>& visit);

/// Returns the offset of the member's stored bytes.
std::int64_t locate_zip_member(const File& file, const ZipEntry& entry, const std::string& place);

/// Unpacks a stored or deflated member of less than 4 GiB to no more than `entry.bytes`, and checks its CRC.
std::string read_zip_member(const File& file, const ZipEntry& entry, const std::string& place);

/// Stores members without compression. It always writes zip64, so that the largest files take the same path as the
/// smallest. Members start at multiples of 64 bytes, which lets PyTorch map them into memory.
class ZipWriter {
 public:
  explicit ZipWriter(const fs::path& path) : file_(path) {}

  void add(std::string_view name, std::string_view bytes);
  /// Replaces the file atomically.
  void commit();

 private:
  AtomicFile file_;
  std::string directory_;
  std::uint64_t members_ = 0, written_ = 0;
};

}  // namespace keel
