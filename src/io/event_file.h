// The copy of metrics.jsonl that TensorBoard reads.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/files.h"

namespace keel::io {

/// One file holds all of a run's rows. A TensorBoard that watches never reads a byte twice, and tolerates no file
/// vanishing under it. So a file only grows, and where rows must go a new file takes over and the old one is emptied.
class EventFile {
 public:
  /// Makes the folder's events those of `rows`, the text of metrics.jsonl. Throws Error.
  EventFile(const fs::path& folder, std::string_view rows);

  void append(std::string_view rows) { file_->write(records_of(rows)); }

 private:
  /// False, with nothing changed, unless the file holds a beginning of the rows.
  bool continue_file(const fs::path& path, std::int64_t stamp, std::string_view rows);
  std::string whole_file(std::int64_t stamp, std::string_view rows);
  std::string records_of(std::string_view rows);

  /// Of the last row that had one, and before that of the file's name.
  double time_ = 0;
  std::unique_ptr<File> file_;
};

}  // namespace keel::io
