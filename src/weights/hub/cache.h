// One model's part of huggingface_hub's cache:
//   models--OWNER--NAME/blobs/HASH                a file's bytes; HASH.incomplete while they arrive
//   models--OWNER--NAME/snapshots/COMMIT/FILE     a link to its blob
//   models--OWNER--NAME/.no_exist/COMMIT/FILE     empty: that commit has no such file
//   models--OWNER--NAME/refs/REVISION             a commit
//   .locks/models--OWNER--NAME/HASH.lock          held by whoever writes that blob
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/files.h"
#include "weights/hub/name.h"

namespace keel::weights {

/// Commits, hashes and file names must have been checked: they become paths.
class HubCache {
 public:
  HubCache(const fs::path& root, const HubName& name);

  [[nodiscard]] fs::path blob(const std::string& hash) const { return folder_ / "blobs" / hash; }
  [[nodiscard]] fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  /// That which the name's revision stood for when it was last fetched, if its weights are all here.
  [[nodiscard]] std::optional<std::string> whole_commit() const;
  /// Whether the file is here or known not to exist.
  [[nodiscard]] bool knows(const std::string& commit, std::string_view file) const;

  /// Waits for any other process that holds it. The lock ends with the File.
  [[nodiscard]] File lock(const std::string& hash) const;
  /// Needs the blob's lock.
  void link(const std::string& commit, std::string_view file, const std::string& hash) const;

  // These two only save later requests, so in a cache that cannot be written they do nothing.
  void note_absent(const std::string& commit, std::string_view file) const;
  void note_revision(const std::string& commit) const;

 private:
  [[nodiscard]] std::string noted_commit() const;

  fs::path folder_;
  fs::path locks_;
  std::string revision_;
};

}  // namespace keel::weights
