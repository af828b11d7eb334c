// What an index was made from, so that a later start can tell whether it still holds.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/progress.h"
#include "core/random.h"

namespace keel::data {

/// Changes when a file is written or replaced, and when a folder gains, loses or renames an entry.
struct Stamp {
  /// All zero if there is nothing at the path. Follows links.
  static Stamp of(const std::string& path);

  [[nodiscard]] std::uint64_t key() const { return make_key(modified_ns, changed_ns, bytes, inode); }
  bool operator==(const Stamp&) const = default;

  std::int64_t modified_ns = 0;
  std::int64_t changed_ns = 0;
  std::int64_t bytes = 0;
  std::uint64_t inode = 0;
};

class Survey {
 public:
  /// The log calls the data `place`.
  explicit Survey(std::string place) : place_(std::move(place)) {}

  /// Call it before reading the file or folder. Waits out a time stamp so new that another change could repeat it.
  void watch(const std::string& path);
  /// Counts entries, and tells of them when the work is slow.
  void count(std::int64_t entries);

  [[nodiscard]] const std::vector<std::string>& paths() const { return paths_; }
  [[nodiscard]] const std::vector<Stamp>& stamps() const { return stamps_; }
  [[nodiscard]] std::int64_t entries() const { return entries_; }

 private:
  std::string place_;
  std::vector<std::string> paths_;
  std::vector<Stamp> stamps_;
  std::int64_t entries_ = 0;
  Stopwatch clock_;
  double told_at_ = 0;
};

}  // namespace keel::data
