#pragma once

#include <string>

#include "core/files.h"
#include "data/sources/archives/manifest.h"

namespace keel::data {

/// Owns the folder of a pack. It is marked as unfinished, and emptied again, unless `finish` is reached.
class PackFolder {
 public:
  /// Throws InputError unless the folder is new, empty, or holds an unfinished pack that nobody is writing.
  explicit PackFolder(const fs::path& path);
  ~PackFolder();
  PackFolder(const PackFolder&) = delete;
  PackFolder& operator=(const PackFolder&) = delete;

  /// No shard has its name until all are whole, since other programs know nothing of the mark.
  [[nodiscard]] File create(const std::string& shard) const { return File::create(partial(shard), path_ / shard); }
  void finish(const Manifest& manifest);

 private:
  [[nodiscard]] fs::path partial(const std::string& shard) const;
  void remove_shards() const;

  fs::path path_;
  File mark_;
  bool is_finished_ = false;
};

}  // namespace keel::data
