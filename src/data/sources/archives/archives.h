// Chooses the archives of a data set, and lists and reads zips and tars alike, in place. They are told apart by their
// bytes. All of it throws InputError.
#pragma once

#include "data/sources/file_list.h"
#include "data/sources/options.h"

namespace keel::data {

/// The names or the paths of archives, by their folder in a FileList.
using ArchivesByFolder = std::map<std::string, std::vector<std::string>>;

/// The paths of the archives to open among those `found` on disk, by the folder in which their members are listed:
/// train/, val/ or test/ for one that is named for a split, and its own folder for any other. Archives that lie beside
/// what they were unpacked to are left alone. Adds a warning to the list for those that lose against another.
ArchivesByFolder choose_archives(const ArchivesByFolder& found, FileList& list, const LayoutOptions& options);

/// Refuses shards whose numbers show that more than that share of them is missing, and warns of fewer.
void check_shard_numbers(const std::vector<std::string>& archives, double most_missing,
                         std::vector<std::string>& warnings);

/// The members, without junk. A tar inside a tar counts as a folder. If there are WebDataset samples, each image has
/// the label of its sample's .cls member, and other files are left out. `progress` counts the members.
/// `plain_copy` is read in place of a compressed tar.
FileList list_archive(const std::string& archive, Dependencies* progress = nullptr, const std::string& plain_copy = {});

/// Adds their members to the list, in its `folder`, which is empty or has a final slash. Among several archives, one
/// of loose images counts as a folder too, unless it is named like a shard. `file_of` gives the file to read for
/// an archive, if some may be compressed tars.
void add_archives(FileList& list, const std::string& folder, const std::vector<std::string>& archives,
                  Dependencies& dependencies, const std::function<std::string(const std::string&)>& file_of = {});

/// Refuses a member of more than `limit` bytes. Errors call it `place`.
std::string read_member(const File& file, const Location& member, const std::string& place, std::int64_t limit);

}  // namespace keel::data
