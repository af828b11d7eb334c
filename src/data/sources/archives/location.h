// Where the bytes of a listed file are: on disk under its name, or in an archive.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "keel/error.h"

namespace keel::data {

/// An index file holds these as they are in memory.
struct Location {
  /// Stands in place of an archive's number.
  static constexpr std::uint16_t kOnDisk = UINT16_MAX;

  /// kPlain is for the disk and for a tar. kNoFile is a dead link, or a member that is no file.
  enum class Storage : std::uint8_t { kPlain, kZipStored, kZipDeflated, kZipEncrypted, kZipOtherMethod, kNoFile };

  [[nodiscard]] bool is_on_disk() const { return archive == kOnDisk; }
  [[nodiscard]] bool is_file() const { return storage != Storage::kNoFile; }

  /// The offset of a member's bytes in a tar, and of its header in a zip.
  std::int64_t offset = 0;
  /// Both sizes stop at 4 GiB, which is past every limit.
  std::uint32_t stored_bytes = 0;
  std::uint32_t bytes = 0;
  std::uint32_t crc = 0;
  std::uint16_t archive = kOnDisk;
  Storage storage = Storage::kPlain;
  /// With this, no byte of an index file is left to chance.
  std::uint8_t padding = 0;
};

inline constexpr Location kNoFile{.storage = Location::Storage::kNoFile};

inline std::uint32_t capped_size(std::int64_t bytes) { return std::min<std::int64_t>(bytes, UINT32_MAX); }

/// How messages name a member.
inline std::string member_path(const std::string& archive, std::string_view name) {
  return archive + ":" + std::string(name);
}

/// The archives that a data set is read from. The members of each are listed as if it had been unpacked into a folder.
struct Archives {
  /// How messages name the file that is listed under `path`.
  [[nodiscard]] std::string place_of(const std::string& path, const Location& location) const {
    if (location.is_on_disk()) return path;
    return member_path(paths[location.archive], std::string_view(path).substr(folder_bytes[location.archive]));
  }

  std::vector<std::string> paths;
  /// For each archive, the length of that folder's path.
  std::vector<std::uint32_t> folder_bytes;
};

[[noreturn]] inline void refuse_archive(const std::string& place, const std::string& why) {
  throw InputError(place + " " + why + ".", "Download or copy the archive again.");
}

}  // namespace keel::data
