// A file inside an archive.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "keel/error.h"

namespace keel::data {

inline constexpr std::int64_t kMaxMemberNameBytes = 4096;

struct Member {
  /// In place of an archive's number.
  static constexpr std::uint16_t kOnDisk = UINT16_MAX;

  enum class Storage : std::uint8_t { kTar, kZipStored, kZipDeflated, kZipEncrypted, kZipOtherMethod, kNoFile };

  /// Of its bytes in a tar, and of its header in a zip.
  std::int64_t offset = 0;
  /// Both stop at 4 GiB, which is past every limit.
  std::uint32_t stored_bytes = 0;
  std::uint32_t bytes = 0;
  std::uint32_t crc = 0;
  /// Which of a source's archives it is in.
  std::uint16_t archive = kOnDisk;
  Storage storage = Storage::kTar;
  /// So that no byte of an index file is left to chance.
  std::uint8_t padding = 0;
};

using MemberVisitor = std::function<void(const std::string& name, const Member& member)>;

inline std::uint32_t capped_size(std::int64_t bytes) {
  return static_cast<std::uint32_t>(std::min<std::int64_t>(bytes, UINT32_MAX));
}

/// How messages name a member.
inline std::string member_path(const std::string& archive, std::string_view name) {
  return archive + ":" + std::string(name);
}

/// The archives that a data set is read from. The members of each are listed as if it had been unpacked into a folder.
struct Archives {
  /// How messages name the file that is listed under `path`.
  [[nodiscard]] std::string place_of(const std::string& path, const Member& member) const {
    if (member.archive == Member::kOnDisk) return path;
    return member_path(paths[member.archive], std::string_view(path).substr(folder_bytes[member.archive]));
  }

  std::vector<std::string> paths;
  /// For each, the length of that folder's path.
  std::vector<std::uint32_t> folder_bytes;
};

[[noreturn]] inline void refuse_archive(const std::string& place, const std::string& why) {
  throw InputError(place + " " + why + ".", "Download or copy the archive again.");
}

}  // namespace keel::data
