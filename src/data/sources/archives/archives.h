// Zips and tars alike, told apart by their bytes and read in place. All of it throws InputError.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/files.h"
#include "data/sources/index/listing.h"
#include "data/sources/index/survey.h"

namespace keel::data {

inline constexpr std::int64_t kMaxArchives = UINT16_MAX;

/// The members, without junk. A tar inside a tar counts as a folder. An image takes its label from the .cls member of
/// its WebDataset sample.
Listing list_archive(const std::string& archive);

/// Adds their members to the listing, in its `folder`, which is empty or has a final slash. Among several archives, one
/// of loose images counts as a folder too, unless it is named like a shard.
void add_archives(Listing& listing, const std::string& folder, const std::vector<std::string>& archives,
                  Survey& survey);

/// Refuses a member of more than `limit` bytes. Errors call it `place`.
std::string read_member(const File& file, const Member& member, const std::string& place, std::int64_t limit);

}  // namespace keel::data
