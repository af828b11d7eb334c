// Lists the files of a data set, on disk and in the archives that belong to it. All of it throws InputError.
#pragma once

#include "data/sources/file_list.h"
#include "data/sources/options.h"

namespace keel::data {

/// `root` is a folder or an archive. choose_archives says which archives in a folder are opened.
FileList list_files(const fs::path& root, const LayoutOptions& options, Dependencies& dependencies);

/// Removes the pictures that only describe the images: those in a folder such as masks/ beside images/, and
/// masks/1.png or 1_mask.png beside 1.jpg. Returns how many there were.
std::int64_t remove_annotations(FileSubset& all);

enum class EntryKind : std::uint8_t { kImage, kFolder, kDeadLink, kOther };
using EntryVisitor = std::function<void(const std::string& path, EntryKind kind)>;

/// Visits all below `top` but junk, in sorted order and through links, each folder before what it holds. A link to a
/// folder that the walk is inside is not entered. All that the result depends on is added to `dependencies`.
void walk_folder(const fs::path& top, const EntryVisitor& visit, Dependencies* dependencies = nullptr);

/// The names of the files in one folder, sorted, without junk and images.
std::vector<std::string> other_files_in(const fs::path& folder);

}  // namespace keel::data
