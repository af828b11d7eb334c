#include "core/result_tables.h"

#include <string>

#include "keel/error.h"

namespace keel {
namespace {

/// Whether the first row and the first column have the same class.
bool begins_square(std::string_view text) {
  if (!text.starts_with(std::string(kConfusionCorner) + ",\"")) return false;
  const std::size_t header_end = text.find('\n');
  const std::size_t name_end = text.find("\",", header_end);
  if (name_end == std::string_view::npos) return false;
  return text.substr(kConfusionCorner.size() + 1).starts_with(text.substr(header_end + 1, name_end - header_end));
}

/// A spreadsheet drops the quotes around a plain name.
bool begins_table_of_images(std::string_view text) {
  const auto begins = [&](std::string_view header) { return text.starts_with(header); };
  return (begins(kEvalHeader) || begins(kMultiLabelEvalHeader) || begins(kPredictHeader) ||
          begins(kMultiLabelPredictHeader)) &&
         text.substr(text.find('\n') + 1).starts_with('"');
}

}  // namespace

bool is_result_table(const fs::path& file) {
  constexpr std::int64_t kMostBytesOfHeader = 1 << 20;
  try {
    std::string start = File::open_to_read(file).read_start(kMostBytesOfHeader);
    if (start.starts_with(kUtf8Mark)) start.erase(0, kUtf8Mark.size());
    return start.starts_with(kPerClassHeader) || start.starts_with(kPerLabelHeader) ||
           start.starts_with(kConfusionListHeader) || begins_square(start) || begins_table_of_images(start);
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace keel
