// The cache of Python's huggingface_hub, which Keel shares, so that each program finds what the other has fetched. One
// repository's part of it is below models--OWNER--NAME or datasets--OWNER--NAME:
//   blobs/HASH                a file's bytes; HASH.incomplete while they arrive
//   snapshots/COMMIT/FILE     a link to its blob
//   .no_exist/COMMIT/FILE     empty: that commit has no such file
//   trees/COMMIT.json         the list of that commit's files
//   refs/REVISION             a commit
// Whoever writes a blob holds HASH.lock, in a folder of the same name below .locks.
#pragma once

#include "hub/remote.h"

namespace keel::hub {

/// Commits, hashes and file names must have been checked, since they become paths.
class CachedRepository {
 public:
  CachedRepository(const HubName& name, const HubSettings& settings);

  [[nodiscard]] RemoteRepository& remote() { return remote_; }
  [[nodiscard]] const fs::path& folder() const { return folder_; }
  [[nodiscard]] fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  /// What the revision stood for when it was last fetched, which need not be a valid commit.
  [[nodiscard]] std::string noted_commit() const;
  void note_commit(const std::string& commit) const;

  [[nodiscard]] bool has(const RemoteFile& file) const;
  /// Puts the file into its snapshot. A blob gets its name only once its checksum holds.
  void fetch(const RemoteFile& file);

  /// Waits for any other process that holds the lock, which ends with the File.
  [[nodiscard]] File lock(const std::string& name) const;

  /// The snapshot of the commit that `update` returns, which is told how many attempts its first request has. If the
  /// hub may not be asked, or fails, it is that of the `cached` commit. Throws InputError.
  fs::path updated_snapshot(const std::optional<std::string>& cached, bool is_pinned,
                            const std::function<std::string(int attempts)>& update) const;

 private:
  [[nodiscard]] fs::path reference() const { return folder_ / "refs" / name_.revision; }
  [[noreturn]] void refuse_uncached() const;

  const HubName& name_;
  const HubSettings& settings_;
  RemoteRepository remote_;
  fs::path folder_, locks_;
};

/// For files that only save later requests, which a cache that cannot be written can do without.
void if_writable(const std::function<void()>& write);

}  // namespace keel::hub
