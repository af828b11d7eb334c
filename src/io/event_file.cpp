#include "io/event_file.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ctime>
#include <map>
#include <system_error>

#include "io/event_records.h"
#include "io/metric_rows.h"

namespace keel::io {
namespace {

constexpr std::string_view kEventsPrefix = "events.out.tfevents.";

/// TensorBoard reads files in the order of their names.
std::string name_of_events(std::int64_t stamp) { return fmt::format("{}{:010}.keel", kEventsPrefix, stamp); }

/// Keel's own, by their stamps.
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

EventFile::EventFile(const fs::path& folder, std::string_view rows) {
  std::map<std::int64_t, fs::path> old = list_event_files(folder);
  const std::int64_t newest = old.empty() ? 0 : old.rbegin()->first;
  if (!old.empty() && continue_file(old.at(newest), newest, rows)) {
    old.erase(newest);
  } else {
    const std::int64_t stamp = std::max<std::int64_t>(std::time(nullptr), newest + 1);
    file_ = std::make_unique<File>(File::open_to_append(folder / name_of_events(stamp)));
    file_->write(whole_file(stamp, rows));
  }
  std::error_code ignored;  // the newer file overrules one that stays
  for (const auto& [stamp, path] : old) fs::resize_file(path, 0, ignored);
}

bool EventFile::continue_file(const fs::path& path, std::int64_t stamp, std::string_view rows) {
  const std::string wanted = whole_file(stamp, rows);
  if (File::open_to_read(path).size() > std::ssize(wanted)) return false;
  const std::string found = read_file(path, std::ssize(wanted));
  if (!wanted.starts_with(found)) return false;
  file_ = std::make_unique<File>(File::open_to_append(path));
  file_->write(std::string_view(wanted).substr(found.size()));
  return true;
}

std::string EventFile::whole_file(std::int64_t stamp, std::string_view rows) {
  time_ = static_cast<double>(stamp);
  const std::string opening = opening_records(time_);
  return opening + records_of(rows);
}

std::string EventFile::records_of(std::string_view rows) {
  std::string records;
  for_each_row(rows, [&](const MetricRow& row) {
    if (const double time = row.number("time"); std::isfinite(time)) time_ = time;
    std::vector<Scalar> scalars;
    for (const auto& [name, value] : row.fields.items()) {
      if (name == "step" || name == "time" || !(value.is_number() || value.is_null())) continue;
      scalars.push_back({.tag = row.event + "/" + name, .value = static_cast<float>(row.number(name))});
    }
    records += scalars_record(time_, row.step, scalars);
  });
  return records;
}

}  // namespace keel::io
