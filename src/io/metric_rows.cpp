#include "io/metric_rows.h"

#include <algorithm>
#include <limits>

namespace keel::io {

std::string read_metrics(const fs::path& file) {
  constexpr std::int64_t kMostBytes = std::int64_t{4} * 1024 * 1024 * 1024;
  return path_exists(file) ? read_file(file, kMostBytes) : "";
}

double MetricRow::number(const std::string& field) const {
  const auto found = fields.find(field);
  return found != fields.end() && found->is_number() ? found->get<double>() : std::numeric_limits<double>::quiet_NaN();
}

void for_each_row(std::string_view text, const std::function<void(const MetricRow&)>& visit) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    MetricRow row{.line = line, .fields = parse_json(line)};
    if (!row.fields.contains("event") || !row.fields.at("event").is_string()) continue;
    if (!row.fields.contains("step") || !row.fields.at("step").is_number_unsigned()) continue;
    row.fields.at("event").get_to(row.event);
    row.fields.at("step").get_to(row.step);
    if (row.step >= 0) visit(row);
  }
}

}  // namespace keel::io
