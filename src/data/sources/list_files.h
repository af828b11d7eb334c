// Lists a data set once: its folders, and the archives that are a part of it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/files.h"
#include "data/sources/index/listing.h"
#include "data/sources/index/survey.h"
#include "keel/settings.h"

namespace keel::data {

struct Tree {
  /// An archive that is named for a split is listed in a folder train, val or test, and any other where it lies.
  Listing listing;
  std::vector<std::string> warnings;
  /// As in Index.
  std::uint64_t stamp = 0;
};

/// `root` is a folder or an archive. Archives that lie beside what they were unpacked to are not opened. Throws
/// InputError.
Tree list_tree(const fs::path& root, const DataSettings& data, Survey& survey);

enum class EntryKind : std::uint8_t { kImage, kFolder, kDeadLink, kOther };
using EntryVisitor = std::function<void(const std::string& path, EntryKind kind)>;

/// Visits all that is below `top` but junk, in sorted order and through links, each folder before what it holds.
void walk_folder(const fs::path& top, const EntryVisitor& visit);

bool is_dead_link(const fs::path& path);

/// The names of the files in one folder, sorted, without junk and images.
std::vector<std::string> other_files_in(const fs::path& folder);

}  // namespace keel::data
