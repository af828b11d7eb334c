#include "io/event_file.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <ctime>
#include <map>
#include <system_error>

#include "core/bytes.h"
#include "io/metric_rows.h"

namespace keel::io {
namespace {

// A field's first byte is 8 times its number plus its encoding: 0 a varint, 1 eight bytes, 2 a length, 5 four bytes.
constexpr char kEventWallTime = (8 * 1) + 1;
constexpr char kEventStep = (8 * 2) + 0;
constexpr char kEventFileVersion = (8 * 3) + 2;
constexpr char kEventSummary = (8 * 5) + 2;
constexpr char kEventSessionLog = (8 * 7) + 2;
constexpr char kSummaryValue = (8 * 1) + 2;
constexpr char kValueTag = (8 * 1) + 2;
constexpr char kValueSimple = (8 * 2) + 5;
constexpr char kSessionStatus = (8 * 1) + 0;
constexpr char kSessionStart = 1;

std::string varint_bytes(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  return bytes + static_cast<char>(number);
}

std::string sized_field(char field, const std::string& bytes) { return field + varint_bytes(bytes.size()) + bytes; }

std::string with_masked_crc(const std::string& bytes) {
  return bytes + to_little_endian(std::rotr(crc32c(bytes), 15) + 0xa282ead8U, 4);
}

std::string event_record(double time, std::int64_t step, const std::string& content) {
  const std::string event = kEventWallTime + to_little_endian(std::bit_cast<std::uint64_t>(time), 8) +
                            (step == 0 ? "" : kEventStep + varint_bytes(step)) + content;
  return with_masked_crc(to_little_endian(event.size(), 8)) + with_masked_crc(event);
}

constexpr std::string_view kEventsPrefix = "events.out.tfevents.";

/// TensorBoard reads files in the order of their names.
std::string name_of_events(std::int64_t stamp) { return fmt::format("{}{:010}.keel", kEventsPrefix, stamp); }

/// Keel's own event files, by the time in their names.
std::map<std::int64_t, fs::path> list_event_files(const fs::path& folder) {
  std::map<std::int64_t, fs::path> files;
  for (const auto& entry : list_folder(folder)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(kEventsPrefix)) continue;
    std::uint32_t stamp = 0;
    std::from_chars(name.data() + kEventsPrefix.size(), name.data() + name.size(), stamp);
    if (name == name_of_events(stamp)) files[stamp] = entry.path();
  }
  return files;
}

}  // namespace

std::uint32_t crc32c(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * 0x82f63b78U);
  }
  return ~crc;
}

std::string opening_records(double time) {
  return event_record(time, 0, sized_field(kEventFileVersion, "brain.Event:2")) +
         event_record(time, 0, sized_field(kEventSessionLog, {kSessionStatus, kSessionStart}));
}

std::string scalars_record(double time, std::int64_t step, const Scalars& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += sized_field(kSummaryValue, sized_field(kValueTag, tag) + kValueSimple +
                                              to_little_endian(std::bit_cast<std::uint32_t>(value), 4));
  }
  return event_record(time, step, sized_field(kEventSummary, summary));
}

EventFile::EventFile(const fs::path& folder, std::string_view rows) {
  std::map<std::int64_t, fs::path> old = list_event_files(folder);
  const auto whole_file = [&](std::int64_t time) {
    time_ = static_cast<double>(time);
    const std::string opening = opening_records(time_);
    return opening + records_of(rows);
  };
  std::int64_t stamp = old.empty() ? 0 : old.rbegin()->first;
  std::string wanted = whole_file(stamp);
  // The newest file is continued if it holds a beginning of the rows.
  std::string found = old.empty() ? "" : File::open_to_read(old.at(stamp)).read_start(std::ssize(wanted) + 1);
  if (old.empty() || !wanted.starts_with(found)) {
    stamp = std::max<std::int64_t>(std::time(nullptr), stamp + 1);
    wanted = whole_file(stamp);
    found.clear();
  }
  file_ = std::make_unique<File>(File::open_to_append(folder / name_of_events(stamp)));
  file_->write(std::string_view(wanted).substr(found.size()));
  old.erase(stamp);
  std::error_code ignored;  // the newer file overrules one that stays
  for (const auto& item : old) fs::resize_file(item.second, 0, ignored);
}

std::string EventFile::records_of(std::string_view rows) {
  std::string records;
  for_each_row(rows, [&](const MetricRow& row) {
    if (const double time = row.number("time"); std::isfinite(time)) time_ = time;
    Scalars scalars;
    for (const auto& [name, value] : row.fields.items()) {
      if (name == "step" || name == "time" || !(value.is_number() || value.is_null())) continue;
      scalars.emplace_back(row.event + "/" + name, static_cast<float>(row.number(name)));
    }
    records += scalars_record(time_, row.step, scalars);
  });
  return records;
}

}  // namespace keel::io
