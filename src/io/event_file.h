// Writes the copy of metrics.jsonl that TensorBoard reads: TFRecord frames around `Event` messages of protobuf.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/files.h"

namespace keel::io {

/// The CRC of iSCSI (Castagnoli's), which is not zip's.
std::uint32_t crc32c(std::string_view bytes);

/// What a file begins with: its version, and the start of a session at step 0, on which a reader drops all that it has
/// from earlier files. Times are in seconds since 1970.
std::string opening_records(double time);

/// Pairs of a tag and a value.
using Scalars = std::vector<std::pair<std::string, float>>;
std::string scalars_record(double time, std::int64_t step, const Scalars& scalars);

/// One file holds all of a run's rows. A TensorBoard that watches never reads a byte twice, and tolerates no file
/// vanishing under it. So a file only grows, and where rows must go a new file takes over and the old one is emptied.
class EventFile {
 public:
  /// Makes the folder's events those of `rows`, the text of metrics.jsonl. Throws Error.
  EventFile(const fs::path& folder, std::string_view rows);

  void append(std::string_view rows) { file_->write(records_of(rows)); }

 private:
  std::string records_of(std::string_view rows);

  /// The time of the last row that had one, or else the time in the file's name.
  double time_ = 0;
  std::unique_ptr<File> file_;
};

}  // namespace keel::io
