// Reads and writes tar archives: ustar, with GNU's long names and large sizes, and pax. Keel has its own reader because
// an index needs the offset of each member, so that any thread reads an image in place, also in a tar inside a tar.
#pragma once

#include "core/files.h"
#include "data/sources/file_list.h"

namespace keel::data {

inline constexpr std::int64_t kTarBlock = 512;

/// Whether the bytes begin with a header whose checksum is right.
bool is_tar_header(std::string_view bytes);

/// Visits all members but folders of the tar in bytes [begin, end) of the file. Links come last, as the members that
/// they lead to. Throws InputError, which calls the tar `place`.
void list_tar(const File& file, std::int64_t begin, std::int64_t end, const std::string& place,
              const std::function<void(const std::string& name, const Location& member)>& visit);

/// A header, the bytes and their padding. The name has at most 100 bytes. Two blocks of zeros end an archive.
std::string tar_record(std::string_view name, std::string_view bytes);

}  // namespace keel::data
