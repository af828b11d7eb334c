// Which of the archives in a folder belong together.
#pragma once

#include <string>
#include <vector>

#include "core/files.h"
#include "data/sources/names.h"

namespace keel::data {

/// The paths of the archives among the `files` of a folder: the zips, or else the plain tars, or else the compressed
/// ones, which are refused when they are read. Warns of those it leaves out, and of a gap in the numbers of shards.
std::vector<std::string> usable_archives(const fs::path& folder, const std::vector<std::string>& files);

/// The names of the archives among the `files` that are named for that role.
std::vector<std::string> archives_named_for(Role role, const std::vector<std::string>& files);

}  // namespace keel::data
