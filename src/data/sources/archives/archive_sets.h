// Which of the archives in a folder belong together. All of it throws InputError.
#pragma once

#include <string>
#include <vector>

#include "core/files.h"
#include "data/sources/names.h"

namespace keel::data {

/// The paths of the archives among the `files` of a folder: the zips, or else the plain tars, or else the compressed
/// ones, which are refused when they are read. Adds a warning of those that it leaves out.
std::vector<std::string> usable_archives(const fs::path& folder, const std::vector<std::string>& files,
                                         std::vector<std::string>& warnings);

/// The same of `files` that are named for one split. They must differ only in a number, unless one has the plain name
/// of the split, which then wins with a warning.
std::vector<std::string> archives_of_one_split(const fs::path& folder, const std::vector<std::string>& files,
                                               std::vector<std::string>& warnings);

/// Refuses shards whose numbers show that more than that share of them is missing, and warns of fewer.
void check_shard_numbers(const std::vector<std::string>& archives, double most_missing,
                         std::vector<std::string>& warnings);

/// The names of the archives among the `files` that are named for that role.
std::vector<std::string> archives_named_for(Role role, const std::vector<std::string>& files);

}  // namespace keel::data
