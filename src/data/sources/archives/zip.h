// Zip archives, stored or deflated, with or without zip64. All of it throws InputError.
#pragma once

#include <string>

#include "core/files.h"
#include "data/sources/archives/member.h"

namespace keel::data {

/// Visits all members but folders, in the order of the archive's directory.
void list_zip(const File& file, const MemberVisitor& visit);

/// Inflates no more than `member.bytes`, and compares the checksum. Errors call the member `place`.
std::string read_zip_member(const File& file, const Member& member, const std::string& place);

}  // namespace keel::data
