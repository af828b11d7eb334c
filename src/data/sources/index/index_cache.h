// Keeps indices on disk between runs. An index is stale once the size, times or inode of a folder, an archive or a
// label file that it was made from have changed, so a start lists no class folder. docs/formats.md describes the file.
#pragma once

#include <optional>

#include "core/files.h"
#include "core/progress.h"
#include "core/random.h"
#include "data/sources/index/index.h"

namespace keel::data {

/// Changes when a file is written or replaced, and when a folder gains, loses or renames an entry.
struct FileStamp {
  /// All zero if there is nothing at the path. Follows links.
  static FileStamp of(const std::string& path);

  [[nodiscard]] std::uint64_t key() const { return make_key(modified_ns, changed_ns, bytes, inode); }
  bool operator==(const FileStamp&) const = default;

  std::int64_t modified_ns = 0;
  std::int64_t changed_ns = 0;
  std::int64_t bytes = 0;
  std::uint64_t inode = 0;
};

/// The files and folders that are read to build an index, and the number of entries that they have had so far.
struct Dependencies {
  /// Call it before reading the file or folder. Waits out a time stamp so new that another change could repeat it.
  void add(const std::string& path);
  /// Counts entries, and logs the count when the work is slow.
  void count(std::int64_t more);

  /// What the log calls the data.
  std::string place;
  std::vector<std::string> paths;
  std::vector<FileStamp> stamps;
  std::int64_t entries = 0;
  Stopwatch since_logged;
};

struct IndexCache {
  /// What `build` gives, an index for each split, or what it gave earlier if none of its dependencies has changed.
  /// `inputs` is all else that decides the result. A file that is damaged, or cannot be written, costs only time.
  [[nodiscard]] std::vector<Index> get(const fs::path& place, std::vector<std::string> inputs,
                                       const std::function<std::vector<Index>(Dependencies&)>& build) const;
  /// The same for one split.
  [[nodiscard]] Index get_one(const fs::path& place, const std::vector<std::string>& inputs,
                              const std::function<Index(Dependencies&)>& build) const;

  /// Without a folder nothing is kept.
  std::optional<fs::path> folder;
  /// Data with fewer entries is listed each time.
  std::int64_t fewest_entries = 0;
  /// Whether to replace what is kept without a look at it.
  bool renews = false;
};

}  // namespace keel::data
