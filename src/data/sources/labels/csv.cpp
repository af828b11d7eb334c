#include "data/sources/labels/csv.h"

#include <map>

#include "core/text.h"

namespace keel::data {
namespace {

constexpr std::size_t kNotInText = std::string_view::npos;

bool is_blank_or_comment(std::string_view line) {
  const std::size_t first = line.find_first_not_of("\t;,|\" \x1a");
  return first == kNotInText || line.substr(first, 2) == "# " || line.substr(first) == "#";
}

/// Reads the fields at the start of the text. Returns where they end, or npos if a quote is not closed as it should be.
std::size_t read_fields(std::string_view text, char separator, std::vector<std::string>& fields) {
  fields.resize(1);
  bool is_quoted = false;
  std::size_t at = 0;
  for (; at < text.size() && (is_quoted || text[at] != '\n'); ++at) {
    std::string& field = fields.back();
    const char c = separator == ' ' && text[at] == '\t' ? ' ' : text[at];
    if (c == '"' && is_quoted && text.substr(at, 2) == "\"\"") {
      field += text[at++];
    } else if (c == '"' && (is_quoted || field.empty())) {
      is_quoted = !is_quoted;
      // Without this check, a stray quote would swallow the lines up to the next one.
      const bool ends_field = at + 1 == text.size() || text[at + 1] == separator || text[at + 1] == '\n';
      if (!is_quoted && !ends_field && field.find('\n') != kNotInText) return kNotInText;
    } else if (c == separator && !is_quoted) {
      if (separator != ' ' || !field.empty()) fields.emplace_back();
    } else if (c != ' ' || !field.empty()) {
      field += c;
    }
  }
  for (std::string& field : fields) field = std::string(trim(field));
  return is_quoted ? kNotInText : at;
}

/// In how many of the first rows a separator sets off an image's name, and how many have the commonest number of
/// fields. Both are 0 if it does not part them.
std::pair<std::int64_t, std::int64_t> fit_of(std::string_view text, char separator) {
  const std::vector<CsvRow> rows = CsvReader(text, separator).sample();
  std::map<std::size_t, std::int64_t> by_fields;
  std::int64_t parted = 0;
  std::int64_t with_name = 0;
  std::int64_t set_off = 0;
  for (const CsvRow& row : rows) {
    with_name += end_of_image_name(row.text) != kNotInText ? 1 : 0;
    if (row.fields.size() < 2) continue;
    ++parted;
    ++by_fields[row.fields.size()];
    set_off += std::ranges::any_of(row.fields, has_image_extension) ? 1 : 0;
  }
  const bool cuts_names = set_off == 0 && 2 * with_name >= std::ssize(rows);
  if (parted == 0 || 2 * parted < std::ssize(rows) || cuts_names) return {};
  return {set_off, std::ranges::max_element(by_fields, {}, [](const auto& each) { return each.second; })->second};
}

}  // namespace

CsvReader::CsvReader(std::string_view text) : rest_(text) {
  std::pair<std::int64_t, std::int64_t> best;
  for (const char separator : {'\t', ';', ',', '|'}) {
    if (const auto fit = fit_of(text, separator); fit > best) {
      best = fit;
      separator_ = separator;
    }
  }
}

std::optional<CsvRow> CsvReader::next() {
  while (!rest_.empty()) {
    CsvRow row{.text = rest_.substr(0, rest_.find('\n')), .line = lines_ + 1};
    const bool is_row = !is_blank_or_comment(row.text);
    if (is_row) {
      const std::size_t end = read_fields(rest_, separator_, row.fields);
      if (end == kNotInText) {
        row.fields.clear();
      } else {
        row.text = rest_.substr(0, end);
      }
    }
    lines_ += 1 + std::ranges::count(row.text, '\n');
    rest_.remove_prefix(std::min(row.text.size() + 1, rest_.size()));
    if (is_row) return row;
  }
  return std::nullopt;
}

std::vector<CsvRow> CsvReader::sample() const {
  CsvReader ahead = *this;
  std::vector<CsvRow> rows;
  while (rows.size() < kSampleRows) {
    std::optional<CsvRow> row = ahead.next();
    if (!row) break;
    rows.push_back(*std::move(row));
  }
  return rows;
}

std::size_t end_of_image_name(std::string_view text) {
  constexpr std::size_t kLongestExtension = 5;
  for (std::size_t dot = text.rfind('.'); dot != kNotInText && dot > 0; dot = text.rfind('.', dot - 1)) {
    const std::string_view tail = text.substr(dot, kLongestExtension + 1);
    const std::string_view extension = tail.substr(0, tail.find_first_of("\t;,|\" \n"));
    if (has_image_extension(extension)) return dot + extension.size();
  }
  return kNotInText;
}

}  // namespace keel::data
