// Archives that tests make up.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/files.h"

namespace keel::test {

/// Names and bytes.
using Members = std::vector<std::pair<std::string, std::string>>;

struct ZipStyle {
  bool deflates = false;
  bool is_zip64 = false;
  /// As a streaming archiver writes: the checksum and the sizes follow the bytes, and are 0 before them.
  bool has_descriptors = false;
};

std::string zip_bytes(const Members& members, ZipStyle style = {});
std::string tar_bytes(const Members& members);

/// The tar's first header with `text` at that place, and the right checksum.
std::string with_tar_field(std::string tar, std::size_t at, std::string_view text);

/// The files under the folder, with `prefix` before their names, in the reverse order of those.
Members members_of(const fs::path& folder, const std::string& prefix = "");

}  // namespace keel::test
