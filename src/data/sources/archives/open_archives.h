#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "core/files.h"

namespace keel::data {

/// Keeps a source's archives open between reads. All sources of a process together keep at most half of the files that
/// it may open (ulimit -n). Any thread may use it.
class OpenArchives {
 public:
  explicit OpenArchives(std::size_t count);
  ~OpenArchives();
  OpenArchives(const OpenArchives&) = delete;
  OpenArchives& operator=(const OpenArchives&) = delete;

  /// A reader holds on to one that another has meanwhile displaced. Throws InputError.
  [[nodiscard]] std::shared_ptr<const File> get(std::size_t number, const std::string& path) const;

 private:
  struct Table;

  static std::shared_ptr<Table> shared_table();

  /// Null without archives.
  std::shared_ptr<Table> table_;
  std::size_t count_;
  /// The archives of all sources are numbered through, so that they displace each other only once they are too many.
  std::size_t first_;
  std::size_t usable_slots_;
};

}  // namespace keel::data
