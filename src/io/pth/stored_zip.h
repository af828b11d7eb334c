// The zip around a .pth file, whose members are not compressed.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "core/files.h"

namespace keel::io {

struct ZipMember {
  /// Of its local header, which its bytes follow.
  std::int64_t header_offset = 0;
  std::int64_t bytes = 0;
  std::uint32_t crc = 0;
  bool is_compressed = false;
};

/// The members by name. Together they claim no more bytes than the file has. Throws Malformed.
std::map<std::string, ZipMember> read_zip_directory(const File& file);

/// Where the member's bytes begin, all of which lie in the file. Throws Malformed.
std::int64_t locate_member(const File& file, const ZipMember& member);

/// Always writes zip64, so that the largest files take no other path than the smallest. Members start at multiples of
/// 64 bytes, which lets PyTorch map them into memory.
class ZipWriter {
 public:
  explicit ZipWriter(const fs::path& path) : file_(path) {}

  void add(std::string_view name, std::string_view bytes);
  /// Replaces the file atomically.
  void commit();

 private:
  AtomicFile file_;
  std::string directory_;
  std::uint64_t members_ = 0;
  std::uint64_t written_ = 0;
};

}  // namespace keel::io
