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
                                                         "imagefile", "image",    "imagename", "img",      "fname",
                                                         "imageid",   "name",     "id"};
/// All but the last three, which need not be of a file.
constexpr std::size_t kPlainImageColumns = 10;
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

/// Whether the words are a class and the corners of a box, or begin so. After a number they could be more classes or
/// flags, and must look like a box.
bool begins_with_box(std::span<const std::string> words) {
  std::array<std::int32_t, 4> corners{};
  if (words.size() <= corners.size()) return false;
  std::ranges::transform(words.subspan(1, corners.size()), corners.begin(),
                         [](const std::string& word) { return class_number(word).value_or(-1); });
  const auto [left, top, right, bottom] = corners;
  if (std::ranges::min(corners) < 0) return false;
  return !class_number(words.front()) || (left <= right && top <= bottom && std::max(right, bottom) > 1);
}

/// Kaggle follows the class with the corners of boxes, and spreadsheets write 3 as 3.0.
std::string_view class_in(std::string_view field) {
  if (std::ranges::count(field, ' ') >= 4 && begins_with_box(split(field, ' '))) {
    return field.substr(0, field.find(' '));
  }
  const std::string_view whole = field.substr(0, field.find('.'));
  return field.find_first_not_of('0', whole.size() + 1) == kNotInLine && class_number(whole) ? whole : field;
}

bool is_several_numbers(std::string_view field) {
  const bool is_range = field.find(" - ") != kNotInLine;
  return !is_range && field.find(' ') != kNotInLine && field.find_first_not_of("0123456789.- ") == kNotInLine;
}

std::size_t column_with_image(const LabelFields& fields) {
  const auto found = std::ranges::find_if(
      fields, [](const std::string& field) { return has_image_extension(field) && field.find("://") == kNotInLine; });
  return found == fields.end() ? kNotInLine : found - fields.begin();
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
  /// Of the header. 0 where its two fields leave no doubt, or there is none.
  std::size_t count = 0;
};

/// Moves `lines` past the header and any title above it.
LabelLine skip_header(LabelLines& lines) {
  constexpr int kMostTitleLines = 8;
  const auto has_digit = [](std::string_view text) { return text.find_first_of("0123456789") != kNotInLine; };
  LabelLines ahead = lines;
  LabelLine header;
  for (int i = 0; i < kMostTitleLines; ++i) {
    const LabelLine line = ahead.next();
    if (line.text.empty() || end_of_image_name(line.text) != kNotInLine) break;
    const LabelFields fields = fields_in(line.text, separator_in(line.text));
    if (column_named(fields, kImageColumns) != kNotInLine && column_named(fields, kClassColumns) != kNotInLine) {
      lines = ahead;
      return line;
    }
    // A header in other words is a line that does not look like the next.
    const std::string_view next = LabelLines(ahead).next().text;
    if (end_of_image_name(next) != kNotInLine || (i == 0 && !has_digit(line.text) && has_digit(next))) {
      header = line;
      lines = ahead;
    }
  }
  return header;
}

/// A column without a name, such as the index that pandas writes, is neither the image nor the class.
LabelColumns columns_under(const LabelLine& header, std::string_view first_row, const std::string& name) {
  const char separator = separator_in(header.text);
  const LabelFields fields = fields_in(header.text, separator);
  const LabelFields row = fields_in(first_row, separator_in(first_row));
  std::vector<std::size_t> named;
  for (std::size_t column = 0; column < fields.size(); ++column) {
    if (!fields[column].empty()) named.push_back(column);
  }
  LabelColumns columns{column_named(fields, kImageColumns), column_named(fields, kClassColumns), fields.size()};
  const bool lacks_name = columns.label == kNotInLine || (columns.label == 0 && columns.image == kNotInLine);
  const bool is_title = separator == ' ' && (lacks_name || row.size() < named.size());
  if (is_title || named.size() < 2 || (named.back() == 1 && columns.label != 0)) return {};

  // An id may be the number of the row, with the file in a column of any name.
  const std::size_t with_image = column_with_image(row);
  const bool is_vague = column_named(fields, std::span(kImageColumns).first(kPlainImageColumns)) == kNotInLine;
  if (is_vague && with_image != kNotInLine && with_image != columns.label) columns.image = with_image;
  if (named.size() == 2) {
    if (columns.image == kNotInLine) columns.image = named[columns.label == named[0] ? 1 : 0];
    if (columns.label == kNotInLine) columns.label = named[columns.image == named[1] ? 0 : 1];
  }
  if (columns.image != kNotInLine && columns.label != kNotInLine) return columns;
  const bool lacks_class = columns.label == kNotInLine;
  throw InputError(
      fmt::format("{}, line {}: cannot tell which of the columns {} is the {}.", name, header.number,
                  excerpt(header.text), lacks_class ? "class" : "image"),
      fmt::format("Call that column {}, or keep only the image and its class.", lacks_class ? "label" : "filename"));
}

}  // namespace

void read_label_lines(std::string_view text, const std::string& name, const RowVisitor& visit) {
  LabelLines lines(text);
  const LabelLine header = skip_header(lines);
  const LabelColumns columns = columns_under(header, LabelLines(lines).next().text, name);
  const bool by_header = columns.count > 0;
  for (LabelLine line = lines.next(); !line.text.empty(); line = lines.next()) {
    const auto refusal = [&](std::string_view expected, const std::string& fix) {
      return InputError(
          fmt::format("{}, line {}: expected {}, but found {}.", name, line.number, expected, excerpt(line.text)), fix);
    };
    LabelFields fields = by_header ? fields_in(line.text, separator_in(line.text)) : filled_fields_in(line.text);
    while (!fields.empty() && fields.back().empty()) fields.pop_back();
    const bool is_reversed = column_with_image(fields) == 1;
    const std::size_t image = by_header ? columns.image : static_cast<std::size_t>(is_reversed);
    const std::size_t label = by_header ? columns.label : 1 - image;
    if (std::max(image, label) >= fields.size() || fields[image].empty() || fields[label].empty()) {
      throw refusal("an image and its class",
                    "Write each line as in 0001.jpg,cat or 0001.jpg 3, with the class's name or its number from 0.");
    }
    if (by_header && fields.size() > columns.count) {
      throw refusal(fmt::format("the header's {} columns", columns.count),
                    "Name every column in the header, and put quotes around a field that holds the separator.");
    }
    const bool has_box = fields.size() == 6 && !is_reversed && begins_with_box(std::span(fields).subspan(1));
    if (!by_header && fields.size() > 2 && !has_box) {
      throw refusal("only an image and its class",
                    "Add a header that names every column, with filename and label among them. Put quotes around a "
                    "field that holds the separator.");
    }
    const std::string_view its_class = class_in(fields[label]);
    if (is_several_numbers(its_class)) {
      throw refusal("one class", "Keep one number, or add a header that names every column, with label among them.");
    }
    visit({.path = fields[image], .label = its_class, .unit = "line", .number = line.number});
  }
}

}  // namespace keel::data
