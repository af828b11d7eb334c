// Which of the archives in a data set's folder belong to it. All of it throws InputError.
#pragma once

#include "data/sources/file_list.h"
#include "keel/settings.h"

namespace keel::data {

/// The names or the paths of archives, by their folder in a FileList.
using ArchivesByFolder = std::map<std::string, std::vector<std::string>>;

/// The paths of the archives to open among those `found` on disk, by the folder in which their members are listed:
/// train/, val/ or test/ for one that is named for a split, and its own folder for any other. Archives that lie beside
/// what they were unpacked to are left alone. Adds a warning to the list for those that lose against another.
ArchivesByFolder choose_archives(const ArchivesByFolder& found, FileList& list, const DataSettings& data);

/// Refuses shards whose numbers show that more than that share of them is missing, and warns of fewer.
void check_shard_numbers(const std::vector<std::string>& archives, double most_missing,
                         std::vector<std::string>& warnings);

}  // namespace keel::data
