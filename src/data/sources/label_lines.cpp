#include "data/sources/label_lines.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <span>
#include <vector>

#include "core/text.h"
#include "data/sources/names.h"
#include "keel/error.h"

namespace keel::data {
namespace {

using LabelFields = std::vector<std::string>;

constexpr std::size_t kNotInLine = std::string_view::npos;
constexpr std::string_view kLabelSeparators = "\t;,|";

// In order of preference, with only their letters.
constexpr std::array<std::string_view, 13> kImageColumns{"path",      "filepath", "imagepath", "filename", "file",
                                                         "imagefile", "image",    "imagename", "img",      "imageid",
                                                         "fname",     "name",     "id"};
constexpr std::array<std::string_view, 14> kClassColumns{
    "label", "class",  "classname", "labelname", "category",   "target",     "predictionstring",
    "wnid",  "synset", "labels",    "classid",   "classindex", "categoryid", "labelid"};

struct LabelLine {
  std::string_view text;
  std::int64_t number = 0;
};

/// Passes over blank lines, empty rows of a spreadsheet and comments.
class LabelLines {
 public:
  explicit LabelLines(std::string_view text) : rest_(text) {}

  /// Without text at the end.
  LabelLine next() {
    while (!rest_.empty()) {
      const std::string_view line = rest_.substr(0, rest_.find('\n'));
      rest_.remove_prefix(std::min(line.size() + 1, rest_.size()));
      ++number_;
      const std::size_t first = line.find_first_not_of("\t;,|\" \x1a");
      const bool is_comment = first != kNotInLine && (line.substr(first, 2) == "# " || line.substr(first) == "#");
      if (first != kNotInLine && !is_comment) return {line, number_};
    }
    return {};
  }

 private:
  std::string_view rest_;
  std::int64_t number_ = 0;
};

/// Where the last name of an image file in the line ends.
std::size_t end_of_image_name(std::string_view line) {
  constexpr std::size_t kLongestExtension = 5;
  for (std::size_t dot = line.rfind('.'); dot != kNotInLine && dot > 0; dot = line.rfind('.', dot - 1)) {
    const std::string_view tail = line.substr(dot, kLongestExtension + 1);
    const std::string_view extension = tail.substr(0, tail.find_first_of("\t;,|\" "));
    if (has_image_extension(extension)) return dot + extension.size();
  }
  return kNotInLine;
}

/// Names may hold any separator, so the one that follows the image's name counts.
char separator_in(std::string_view line) {
  if (const std::size_t after = line.find_first_not_of("\" ", end_of_image_name(line)); after != kNotInLine) {
    return kLabelSeparators.find(line[after]) == kNotInLine ? ' ' : line[after];
  }
  const auto* const found = std::ranges::find_first_of(kLabelSeparators, trim(line));
  return found == kLabelSeparators.end() ? ' ' : *found;
}

/// As in CSV: a field in quotes may hold the separator, and a doubled quote.
LabelFields fields_in(std::string_view line, char separator) {
  LabelFields fields(1);
  bool is_quoted = false;
  for (std::size_t at = 0; at < line.size(); ++at) {
    std::string& field = fields.back();
    if (line[at] == '"' && is_quoted && line.substr(at, 2) == "\"\"") {
      field += line[at++];
    } else if (line[at] == '"' && (is_quoted || field.empty())) {
      is_quoted = !is_quoted;
    } else if (line[at] == separator && !is_quoted) {
      if (separator != ' ' || !field.empty()) fields.emplace_back();
    } else if (line[at] != ' ' || !field.empty()) {
      field += line[at];
    }
  }
  for (std::string& field : fields) field = std::string(trim(field));
  return is_quoted ? LabelFields() : fields;
}

/// The fields that are not empty. Where spaces part them, the image's name and the class may hold spaces too.
LabelFields filled_fields_in(std::string_view line) {
  const char separator = separator_in(line);
  line = trim(line);
  if (separator == ' ' && line.find('"') == kNotInLine) {
    const std::size_t end = end_of_image_name(line);
    const std::size_t cut = end < line.size() ? end : line.find(' ');
    if (cut != kNotInLine) return {std::string(line.substr(0, cut)), std::string(trim(line.substr(cut)))};
  }
  LabelFields fields = fields_in(line, separator);
  std::erase(fields, "");
  return fields;
}

/// Kaggle follows the class with the corners of boxes, and spreadsheets write 3 as 3.0.
std::string_view class_in(std::string_view field) {
  if (std::ranges::count(field, ' ') >= 4) {
    const std::vector<std::string> words = split(field, ' ');
    const auto is_number = [](const std::string& word) { return class_number(word).has_value(); };
    if (words.size() > 4 && std::ranges::all_of(std::span(words).subspan(1, 4), is_number)) {
      return field.substr(0, field.find(' '));
    }
  }
  const std::string_view whole = field.substr(0, field.find('.'));
  return field.find_first_not_of('0', whole.size() + 1) == kNotInLine && class_number(whole) ? whole : field;
}

std::size_t column_named(const LabelFields& header, std::span<const std::string_view> names) {
  const auto letters = [](const std::string& field) {
    std::string word = lowercase(field);
    std::erase_if(word, [](unsigned char c) { return std::ispunct(c) != 0 || c == ' '; });
    return word;
  };
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(header, name, letters);
    if (found != header.end()) return found - header.begin();
  }
  return kNotInLine;
}

struct LabelColumns {
  std::size_t image = kNotInLine;
  std::size_t label = kNotInLine;
};

/// Moves `lines` past the header and any title above it. The columns stay open where two fields leave no doubt.
LabelColumns skip_header(LabelLines& lines, const std::string& name) {
  constexpr int kMostTitleLines = 8;
  const auto has_digit = [](std::string_view text) { return text.find_first_of("0123456789") != kNotInLine; };
  LabelLines ahead = lines;
  LabelLine header;
  for (int i = 0; i < kMostTitleLines; ++i) {
    const LabelLine line = ahead.next();
    if (line.text.empty() || end_of_image_name(line.text) != kNotInLine) break;
    const LabelFields fields = fields_in(line.text, separator_in(line.text));
    const LabelColumns columns{column_named(fields, kImageColumns), column_named(fields, kClassColumns)};
    if (columns.image != kNotInLine && columns.label != kNotInLine) {
      lines = ahead;
      return filled_fields_in(line.text).size() > 2 || columns.label < columns.image ? columns : LabelColumns();
    }
    // A header in other words is a line that does not look like the next.
    const std::string_view next = LabelLines(ahead).next().text;
    if (end_of_image_name(next) != kNotInLine || (i == 0 && !has_digit(line.text) && has_digit(next))) {
      header = line;
      lines = ahead;
    }
  }
  if (filled_fields_in(header.text).size() <= 2) return {};
  const std::size_t label = column_named(fields_in(header.text, separator_in(header.text)), kClassColumns);
  if (label != kNotInLine) return {.label = label};
  throw InputError(fmt::format("{}, line {}: cannot tell which of the columns {} is the class.", name, header.number,
                               excerpt(header.text)),
                   "Call that column label, or keep only the image and its class.");
}

}  // namespace

void read_label_lines(std::string_view text, const std::string& name, const RowVisitor& visit) {
  LabelLines lines(text);
  const LabelColumns named = skip_header(lines, name);
  for (LabelLine line = lines.next(); !line.text.empty(); line = lines.next()) {
    const bool by_header = named.label != kNotInLine;
    const LabelFields fields = by_header ? fields_in(line.text, separator_in(line.text)) : filled_fields_in(line.text);
    std::size_t image = named.image;
    if (image == kNotInLine) {
      const auto found = std::ranges::find_if(fields, has_image_extension);
      image = found == fields.end() ? 0 : found - fields.begin();
    }
    std::size_t label = named.label;
    if (!by_header) label = image + 1 < fields.size() ? image + 1 : image - 1;
    if (std::max(image, label) >= fields.size() || fields[image].empty() || fields[label].empty()) {
      throw InputError(fmt::format("{}, line {}: expected an image and its class, but found {}.", name, line.number,
                                   excerpt(line.text)),
                       "Write each line as in 0001.jpg,cat or 0001.jpg 3, with the class's name or its number from 0.");
    }
    visit({.path = fields[image], .label = class_in(fields[label]), .unit = "line", .number = line.number});
  }
}

}  // namespace keel::data
