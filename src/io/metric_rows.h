// Reads metrics.jsonl. Its last line may be incomplete, since the run may be writing it or may have been killed.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "core/files.h"
#include "core/json.h"

namespace keel::io {

/// Empty if there is no such file. Throws InputError.
std::string read_metrics(const fs::path& file);

struct MetricRow {
  /// The row's text, without its line break.
  std::string_view line;
  /// "train" or "eval".
  std::string event;
  std::int64_t step = 0;
  nlohmann::json fields;

  /// NaN for null, and for a field that is missing or no number.
  [[nodiscard]] double number(const std::string& field) const;
  /// 0 for a field that is missing or no whole number.
  [[nodiscard]] std::int64_t count(const std::string& field) const {
    return fields.contains(field) && fields[field].is_number_integer() ? fields[field].get<std::int64_t>() : 0;
  }
};

/// Skips lines that are not rows, such as one that was cut off.
void for_each_row(std::string_view text, const std::function<void(const MetricRow&)>& visit);

}  // namespace keel::io
