#include "data/sources/labels/label_file.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <span>
#include <sstream>

#include "core/text.h"
#include "data/sources/labels/json_list.h"
#include "data/sources/labels/records.h"

namespace keel::data {
namespace {

using LabelFields = std::vector<std::string>;

constexpr std::size_t kNoColumn = std::string_view::npos;
constexpr std::size_t kRowsLookedAt = 200;

// In order of preference, with only their letters.
constexpr std::array<std::string_view, 17> kImageColumns{
    "path", "filepath", "filepaths", "imagepath", "filename", "file",   "imagefile", "image", "imagename",
    "img",  "fname",    "imgname",   "imageid",   "imgid",    "idcode", "name",      "id"};
/// All but the last five, which need not be of a file.
constexpr std::size_t kPlainImageColumns = 12;
constexpr std::string_view kBoxColumn = "predictionstring";
constexpr std::array<std::string_view, 14> kClassColumns{"label",   "class",      "classname",  "labelname", "category",
                                                         "target",  kBoxColumn,   "wnid",       "synset",    "labels",
                                                         "classid", "classindex", "categoryid", "labelid"};
constexpr std::array<std::string_view, 12> kSplitColumns{"split",      "istrain",   "istest", "isval",
                                                         "istraining", "isvalid",   "set",    "subset",
                                                         "dataset",    "partition", "phase",  "usage"};
/// Those that can mean nothing else.
constexpr std::size_t kPlainSplitColumns = 5;

std::string letters_of_column(const std::string& name) {
  std::string word = lowercase(name);
  std::erase_if(word, [](unsigned char c) { return std::ispunct(c) != 0 || c == ' '; });
  return word;
}

std::size_t column_named(const LabelFields& header, std::span<const std::string_view> names) {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(header, name, letters_of_column);
    if (found != header.end()) return found - header.begin();
  }
  return kNoColumn;
}

std::size_t column_with_image(const LabelFields& fields) {
  const auto found = std::ranges::find_if(
      fields, [](const std::string& field) { return has_image_extension(field) && field.find("://") == kNoColumn; });
  return found == fields.end() ? kNoColumn : found - fields.begin();
}

std::string cell(const LabelFields& fields, std::size_t column) { return column < fields.size() ? fields[column] : ""; }

/// Spreadsheets write 3 as 3.0.
std::string without_zero_fraction(const std::string& field) {
  const std::string whole = field.substr(0, field.find('.'));
  return field.find_first_not_of('0', whole.size() + 1) == kNoColumn && class_number(whole) ? whole : field;
}

/// Moves `records` past the header and any title above it.
std::optional<Record> skip_header(Records& records) {
  constexpr int kMostTitleLines = 8;
  const auto has_digit = [](std::string_view text) { return text.find_first_of("0123456789") != kNoColumn; };
  Records ahead = records;
  std::optional<Record> header;
  for (int i = 0; i < kMostTitleLines; ++i) {
    std::optional<Record> record = ahead.next();
    if (!record || end_of_image_name(record->text) != kNoColumn) break;
    const bool names_both =
        column_named(record->fields, kImageColumns) != kNoColumn &&
        (column_named(record->fields, kClassColumns) != kNoColumn || (i == 0 && records.separator() != ' '));
    // A header in other words is a line that does not look like the next.
    const std::string_view next = Records(ahead).next().value_or(Record()).text;
    if (names_both || end_of_image_name(next) != kNoColumn || (i == 0 && !has_digit(record->text) && has_digit(next))) {
      header = std::move(record);
      records = ahead;
    }
    if (names_both) break;
  }
  return header;
}

/// Reads the rows of a table in text.
class TableReader {
 public:
  TableReader(LabelFile& file, std::string_view text, const std::optional<std::string>& column)
      : file_(file), records_(text), chosen_(column), header_(skip_header(records_)) {
    first_ = records_.ahead(kRowsLookedAt);
  }

  /// False if the column of the classes is in doubt.
  bool read() {
    const bool by_header = header_ && !first_.empty() && find_columns(*header_);
    std::optional<Record> unlabelled;
    while (std::optional<Record> record = records_.next()) {
      if (record->fields.empty() || record->text.find('\0') != kNoColumn) {
        refuse(*record, "an image and its class", kRowFix);
      } else if (by_header) {
        read_by_header(*record);
      } else if (!read_without_header(*record) && !unlabelled) {
        unlabelled = std::move(record);
      }
    }
    if (unlabelled && !file_.problem) {
      file_.has_labels = std::ranges::any_of(file_.rows, [](const LabelRow& row) { return !row.label.empty(); });
      if (file_.has_labels) refuse(*unlabelled, "an image and its class", kRowFix);
    }
    return !by_header || label_ != kNoColumn;
  }

 private:
  static constexpr const char* kRowFix =
      "Write each line as in 0001.jpg,cat or 0001.jpg 3, with the class's name or its number from 0.";

  void refuse(const Record& record, const std::string& expected, const std::string& fix) {
    file_.refuse(record.line, fmt::format("expected {}, but found {}", expected, excerpt(record.text)), fix);
  }

  [[nodiscard]] std::size_t chosen_number() const {
    const std::int32_t number = class_number(chosen_.value_or("")).value_or(0);
    return number > 0 ? number - 1 : kNoColumn;
  }

  /// Those with a name and with cells. So not the index that pandas writes, or what a spreadsheet has left.
  [[nodiscard]] std::vector<std::size_t> used_columns(const LabelFields& header) const {
    std::vector<std::size_t> used;
    for (std::size_t column = 0; column < header.size(); ++column) {
      const auto is_filled = [&](const Record& record) { return !cell(record.fields, column).empty(); };
      const bool is_named = !header[column].empty() && !header[column].starts_with("Unnamed: ");
      if (is_named && (column == label_ || std::ranges::any_of(first_, is_filled))) used.push_back(column);
    }
    return used;
  }

  /// False if the header is only a title.
  bool find_columns(const Record& header) {
    const LabelFields& names = header.fields;
    const LabelFields& row = first_.front().fields;
    image_ = column_named(names, kImageColumns);
    label_ = column_named(names, kClassColumns);
    if (chosen_) {
      label_ = column_named(names, std::array{std::string_view(letters_of_column(*chosen_))});
      if (label_ == kNoColumn) label_ = chosen_number();
    }
    std::vector<std::size_t> others = used_columns(names);
    const bool is_title = records_.separator() == ' ' ? label_ == kNoColumn || image_ == kNoColumn ||
                                                            names.size() < 3 || row.size() < names.size()
                                                      : others.size() < 2 && image_ == kNoColumn;
    if (is_title) return false;
    file_.columns = names;
    find_split_column(others);
    // An id may be the number of the row, with the file in a column of any name.
    const std::size_t with_image = column_with_image(row);
    const bool is_vague = column_named(names, std::span(kImageColumns).first(kPlainImageColumns)) == kNoColumn;
    if (is_vague && with_image != kNoColumn && with_image != label_) image_ = with_image;
    std::erase_if(others, [&](std::size_t column) { return column == image_ || column == label_ || column == split_; });
    if (image_ == kNoColumn && others.size() == (label_ == kNoColumn ? 2U : 1U)) {
      image_ = others.front();
      others.erase(others.begin());
    }
    file_.guesses_column = label_ == kNoColumn && others.size() == 1 && !chosen_;
    if (file_.guesses_column) label_ = others.front();
    file_.label_column = cell(names, label_);
    file_.has_labels = label_ != kNoColumn || !others.empty();
    const std::string columns = fmt::format("cannot tell which of the columns {} is the", excerpt(header.text));
    if (image_ == kNoColumn) {
      file_.refuse(header.line, columns + " image", "Call that column filename.");
    } else if (label_ == kNoColumn && file_.has_labels) {
      file_.refuse(header.line, columns + " class", "Name it with data.label_column=NAME.");
    }
    return true;
  }

  /// By its cells, most of which name a split. Beside only the image, such a column may be of vehicles.
  void find_split_column(const std::vector<std::size_t>& used) {
    for (const std::size_t column : used) {
      split_ = column;
      const bool is_named = column_named({file_.columns[column]}, kSplitColumns) != kNoColumn;
      const auto names_split = [&](const Record& record) { return split_in(record.fields) != Role::kNone; };
      const bool has_splits = 2 * std::ranges::count_if(first_, names_split) > std::ssize(first_);
      if (column != label_ && has_splits && (is_named || (label_ != kNoColumn && used.size() > 2))) return;
    }
    split_ = kNoColumn;
    file_.unread_splits =
        cell(file_.columns, column_named(file_.columns, std::span(kSplitColumns).first(kPlainSplitColumns)));
  }

  [[nodiscard]] Role split_in(const LabelFields& fields) const {
    const std::string value = lowercase(cell(fields, split_));
    if (letters_of_column(cell(file_.columns, split_)) != "isvalid") {
      return is_split_name(value) ? role_of(value) : Role::kNone;
    }
    return value == "true" || value == "1" ? Role::kValidation : Role::kTrain;
  }

  void read_by_header(Record& record) {
    LabelFields& fields = record.fields;
    while (!fields.empty() && fields.back().empty()) fields.pop_back();
    std::string label = cell(fields, label_);
    if (letters_of_column(file_.label_column) == kBoxColumn) label.resize(std::min(label.find(' '), label.size()));
    if (fields.size() > file_.columns.size()) {
      refuse(record, fmt::format("the header's {} columns", file_.columns.size()),
             "Name every column in the header, and put quotes around a field that holds the separator.");
    }
    add(record, cell(fields, image_), label, split_in(fields));
  }

  /// Where spaces part them, the image's name and the class may hold spaces too.
  [[nodiscard]] LabelFields fields_between_spaces(const Record& record) const {
    const std::string_view line = trim(record.text);
    if (line.find('"') != kNoColumn || chosen_) return Records(line, ' ').next().value_or(Record()).fields;
    const std::size_t blank = line.find_first_of(" \t");
    const std::size_t end = end_of_image_name(line);
    const auto begins_with_class = [](const Record& other) {
      return other.fields.size() > 1 && other.fields.front().find('/') == kNoColumn;
    };
    const bool is_one_name = end == line.size() && !std::ranges::all_of(first_, begins_with_class);
    const std::size_t cut = end < line.size() ? end : blank;
    if (is_one_name || cut == kNoColumn) return {std::string(line)};
    return {std::string(line.substr(0, cut)), std::string(trim(line.substr(cut)))};
  }

  /// False if the row has nothing but an image.
  bool read_without_header(const Record& record) {
    const bool by_spaces = records_.separator() == ' ' || (records_.separator() == '\t' && record.fields.size() == 1);
    LabelFields fields = by_spaces ? fields_between_spaces(record) : record.fields;
    const bool has_cells = fields.size() > 1;
    const std::string chosen = cell(fields, chosen_number());
    std::erase(fields, "");
    const std::size_t image = column_with_image(fields) == 1 ? 1 : 0;
    // Tiny ImageNet follows the name of the class with the corners of a box.
    const auto is_number = [](const std::string& field) { return class_number(field).has_value(); };
    const bool has_box = fields.size() == 6 && image == 0 && !is_number(fields[1]) &&
                         std::ranges::all_of(std::span(fields).subspan(2), is_number);
    if (fields.size() > 2 && !has_box && chosen_number() == kNoColumn) {
      refuse(record, "only an image and its class",
             "Add a header that names every column, with filename and label among them, or give the number of the "
             "class's column with data.label_column. Put quotes around a field that holds the separator.");
    }
    add(record, cell(fields, image), chosen_number() == kNoColumn ? cell(fields, 1 - image) : chosen, Role::kNone);
    return has_cells;
  }

  void add(const Record& record, const std::string& image, const std::string& label, Role split) {
    if (image.empty() || (image + label).find('\n') != kNoColumn) {
      refuse(record, "an image and its class", kRowFix);
    } else {
      file_.rows.push_back({image, without_zero_fraction(label), record.line, split});
    }
  }

  LabelFile& file_;
  Records records_;
  const std::optional<std::string>& chosen_;
  std::optional<Record> header_;
  std::vector<Record> first_;
  std::size_t image_ = kNoColumn;
  std::size_t label_ = kNoColumn;
  std::size_t split_ = kNoColumn;
};

std::string start_without_blanks(std::string_view bytes) {
  constexpr std::size_t kStart = 8192;
  std::string text = decode_text(bytes.substr(0, kStart));
  std::erase_if(text, [](char c) { return c == ' ' || c == '\t' || c == '\n'; });
  return text;
}

/// A file's name may begin with a bracket too, but hardly with two.
bool starts_as_json_list(std::string_view bytes) {
  const std::string text = start_without_blanks(bytes);
  return text.starts_with("[[") || text.starts_with("[]") || text.starts_with("[{") || text.starts_with("[\"");
}

void read_json_rows(LabelFile& file, std::string_view bytes) {
  file.unit = "entry";
  std::istringstream stream{std::string(bytes)};
  try {
    read_json_list(stream, file.path, [&](const std::string& image, const std::string& label, std::int64_t entry) {
      file.rows.push_back({image, label, entry});
    });
  } catch (const InputError& error) {
    file.problem = error;
  }
}

}  // namespace

LabelFile LabelFile::read(const std::string& path, std::string_view bytes, const std::optional<std::string>& column) {
  LabelFile file{.path = path};
  if (starts_as_json_list(bytes)) {
    read_json_rows(file, bytes);
  } else {
    std::string text = decode_text(bytes);
    file.problem = encoding_error(text, path);
    if (!TableReader(file, text, column).read()) file.text = std::move(text);
  }
  if (file.rows.empty() && !file.problem) {
    file.problem = InputError(path + " lists no images.", "Give it a line for each image: its name and its class.");
  }
  return file;
}

std::string LabelFile::place(std::int64_t number) const { return fmt::format("{}, {} {}", path, unit, number); }

void LabelFile::refuse(std::int64_t number, const std::string& cause, const std::string& fix) {
  if (!problem) problem = InputError(fmt::format("{}: {}.", place(number), cause), fix);
}

bool is_json_list_of_images(std::string_view start) {
  const std::vector<std::string> parts = split(start_without_blanks(start), '"');
  return parts.size() > 2 && parts[0] == "[[" && has_image_extension(parts[1]);
}

}  // namespace keel::data
