#include "data/sources/labels/label_file.h"

#include <spdlog/fmt/ranges.h>

#include <cctype>
#include <nlohmann/json.hpp>
#include <span>
#include <sstream>

#include "core/text.h"
#include "data/sources/labels/csv.h"
#include "data/sources/labels/label_lists.h"

namespace keel::data {
namespace {

using LabelFields = std::vector<std::string>;

constexpr std::size_t kNoColumn = std::string_view::npos;

// The names of columns in order of preference, with only their letters. A vague name may mean something else.
const WordList kImageColumns{"path",      "filepath", "filepaths", "imagepath", "filename", "file",
                             "imagefile", "image",    "imagename", "img",       "fname",    "imgname"};
const WordList kVagueImageColumns{"imageid", "imgid", "idcode", "name", "id"};
constexpr std::string_view kBoxColumn = "predictionstring";
const WordList kClassColumns{"label", "class",  "classname", "labelname", "category",   "target",     kBoxColumn,
                             "wnid",  "synset", "labels",    "classid",   "classindex", "categoryid", "labelid"};
/// The column of _classes.csv that marks the images which nobody has labelled.
constexpr std::string_view kRoboflowsMissingLabel = "Unlabeled";
const WordList kSplitColumns{"split", "istrain", "istest", "isval", "istraining"};
const WordList kVagueSplitColumns{"isvalid", "set", "subset", "dataset", "partition", "phase", "usage"};

std::string letters_of_column(const std::string& name) {
  std::string word = lowercase(name);
  std::erase_if(word, [](unsigned char c) { return std::ispunct(c) != 0 || c == ' '; });
  return word;
}

std::size_t column_named(const LabelFields& header, WordList names) {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(header, name, letters_of_column);
    if (found != header.end()) return found - header.begin();
  }
  return kNoColumn;
}

std::size_t image_column(const LabelFields& header) {
  const std::size_t plain = column_named(header, kImageColumns);
  return plain != kNoColumn ? plain : column_named(header, kVagueImageColumns);
}

std::size_t column_with_image(const LabelFields& fields) {
  const auto found = std::ranges::find_if(
      fields, [](const std::string& field) { return has_image_extension(field) && field.find("://") == kNoColumn; });
  return found == fields.end() ? kNoColumn : found - fields.begin();
}

std::string cell(const LabelFields& fields, std::size_t column) { return column < fields.size() ? fields[column] : ""; }

/// What a cell in the column of one class says. CelebA writes -1 for no.
std::optional<bool> yes_or_no(const std::string& field, std::string_view no) {
  const std::string word = lowercase(without_zero_fraction(field));
  if (word == "1" || word == "true") return true;
  return word == no || word == "false" ? std::optional(false) : std::nullopt;
}

/// Moves `csv` past the header and any title above it.
std::optional<CsvRow> skip_header(CsvReader& csv) {
  constexpr int kMostTitleLines = 8;
  const auto has_digit = [](std::string_view text) { return text.find_first_of("0123456789") != kNoColumn; };
  CsvReader ahead = csv;
  std::optional<CsvRow> header;
  for (int i = 0; i < kMostTitleLines; ++i) {
    std::optional<CsvRow> row = ahead.next();
    if (!row || end_of_image_name(row->text) != kNoColumn) break;
    const bool has_class = column_named(row->fields, kClassColumns) != kNoColumn || (i == 0 && csv.separator() != ' ');
    const bool names_both = has_class && image_column(row->fields) != kNoColumn;
    // A header in other words is a line that does not look like the next.
    const std::string_view next = CsvReader(ahead).next().value_or(CsvRow()).text;
    if (names_both || end_of_image_name(next) != kNoColumn || (i == 0 && !has_digit(row->text) && has_digit(next))) {
      header = std::move(row);
      csv = ahead;
    }
    if (names_both) break;
  }
  return header;
}

/// Reads the rows of a table in text.
class TableReader {
 public:
  TableReader(LabelFile& file, std::string_view text, const std::optional<std::string>& column)
      : file_(file), csv_(text), chosen_(column), header_(skip_header(csv_)), sample_(csv_.sample()) {}

  /// Returns false if no single column has the classes.
  bool read() {
    const bool by_header = header_ && !sample_.empty() && find_columns(*header_);
    std::optional<CsvRow> unlabelled;
    while (std::optional<CsvRow> row = csv_.next()) {
      if (row->fields.empty() || row->text.find('\0') != kNoColumn) {
        refuse(*row);
      } else if (by_header) {
        read_by_header(*row);
      } else if (!read_without_header(*row) && !unlabelled) {
        unlabelled = std::move(row);
      }
    }
    if (unlabelled && !file_.problem) {
      file_.has_labels = std::ranges::any_of(file_.rows, [](const LabelRow& row) { return !row.label.empty(); });
      if (file_.has_labels) refuse(*unlabelled);
    }
    return !by_header || label_ != kNoColumn;
  }

 private:
  void refuse(const CsvRow& row, const std::string& expected = "an image and its class",
              const char* fix =
                  "Write each line as in 0001.jpg,cat or 0001.jpg 3, with the class's name or its number "
                  "from 0.") {
    file_.refuse(row.line, fmt::format("expected {}, but found {}", expected, excerpt(row.text)), fix);
  }

  [[nodiscard]] std::size_t chosen_number() const {
    const std::int32_t number = class_number(chosen_.value_or("")).value_or(0);
    return number > 0 ? number - 1 : kNoColumn;
  }

  /// The columns with a name and with cells, so not the index that pandas writes, or what a spreadsheet has left.
  [[nodiscard]] std::vector<std::size_t> used_columns(const LabelFields& header) const {
    std::vector<std::size_t> used;
    for (std::size_t column = 0; column < header.size(); ++column) {
      const auto is_filled = [&](const CsvRow& row) { return !cell(row.fields, column).empty(); };
      const bool is_named = !header[column].empty() && !header[column].starts_with("Unnamed: ");
      if (is_named && (column == label_ || std::ranges::any_of(sample_, is_filled))) used.push_back(column);
    }
    return used;
  }

  /// Returns false if the header is only a title.
  bool find_columns(const CsvRow& header) {
    const LabelFields& names = header.fields;
    const LabelFields& cells = sample_.front().fields;
    image_ = image_column(names);
    label_ = column_named(names, kClassColumns);
    // In Roboflow's file, a column such as label or path is a class like the others.
    const bool is_roboflows = file_.path.substr(file_.path.find_last_of("/:") + 1) == "_classes.csv" &&
                              column_with_image(cells) == 0 && names.size() > 2;
    if (is_roboflows) std::tie(image_, label_) = std::pair(std::size_t{0}, kNoColumn);
    if (chosen_) {
      label_ = column_named(names, {letters_of_column(*chosen_)});
      if (label_ == kNoColumn) label_ = chosen_number();
    }
    std::vector<std::size_t> others = used_columns(names);
    const bool is_title = csv_.separator() == ' ' ? label_ == kNoColumn || image_ == kNoColumn || names.size() < 3 ||
                                                        cells.size() < names.size()
                                                  : others.size() < 2 && image_ == kNoColumn;
    if (is_title) return false;
    file_.columns = names;
    if (!is_roboflows) find_split_column(others);
    // An id may be the number of the row, with the file in a column of any name.
    const std::size_t with_image = column_with_image(cells);
    const bool is_vague = column_named(names, kImageColumns) == kNoColumn;
    if (is_vague && with_image != kNoColumn && with_image != label_) image_ = with_image;
    std::erase_if(others, [&](std::size_t column) { return column == image_ || column == label_ || column == split_; });
    const std::vector<std::size_t> flags = label_ == kNoColumn ? find_flags(others) : std::vector<std::size_t>();
    if (take_class_columns(flags, others)) {
      if (is_roboflows && !chosen_) std::erase(file_.classes, kRoboflowsMissingLabel);
      return true;
    }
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
      std::vector<std::string> classes;
      classes.reserve(flags.size());
      for (const std::size_t column : flags) classes.push_back(names[column]);
      const std::string all = shell_word(fmt::format("{}", fmt::join(classes, ",")));
      file_.refuse(header.line, columns + " class",
                   "Name it with data.label_column=NAME." +
                       (flags.size() < 2 ? "" : " If each column of 0 and 1 is a class, add data.label_column=" + all));
    }
    return true;
  }

  /// The columns of nothing but yes and no, other than those that are named for splits.
  std::vector<std::size_t> find_flags(std::vector<std::size_t> columns) {
    const auto has_word = [&](std::size_t column, const char* word) {
      return std::ranges::any_of(sample_, [&](const CsvRow& row) { return cell(row.fields, column) == word; });
    };
    const auto uses = [&](const char* word) {
      return std::ranges::any_of(columns, [&](std::size_t column) { return has_word(column, word); });
    };
    no_ = uses("-1") && !uses("0") ? "-1" : "0";
    std::erase_if(columns, [&](std::size_t column) {
      const auto is_flag = [&](const CsvRow& row) { return yes_or_no(cell(row.fields, column), no_).has_value(); };
      // A slip in a few rows is reported with its line.
      const bool has_flags = 10 * std::ranges::count_if(sample_, is_flag) >= 9 * std::ssize(sample_);
      return !has_flags || file_.columns[column] == file_.unread_splits;
    });
    return columns;
  }

  /// Takes the columns that data.label_column lists, or else the `flags` if no other column could have the classes.
  bool take_class_columns(const std::vector<std::size_t>& flags, std::vector<std::size_t> others) {
    std::vector<std::size_t> columns = chosen_ ? std::vector<std::size_t>() : flags;
    for (const std::string& name : label_ == kNoColumn && chosen_ ? split(*chosen_, ',') : LabelFields()) {
      const auto exact = std::ranges::find(file_.columns, trim(name));
      columns.push_back(exact != file_.columns.end() ? exact - file_.columns.begin()
                                                     : column_named(file_.columns, {letters_of_column(name)}));
    }
    std::erase_if(others, [&](std::size_t column) {
      return std::ranges::count(columns, column) > 0 || file_.columns[column] == file_.unread_splits;
    });
    const bool finds_image = image_ == kNoColumn && others.size() == 1;
    const bool is_clear = finds_image || (image_ != kNoColumn && (chosen_ || others.empty()));
    if (!is_clear || columns.size() < 2 || std::ranges::count(columns, kNoColumn) > 0) return false;
    if (finds_image) image_ = others.front();
    class_columns_ = columns;
    for (const std::size_t column : columns) file_.classes.push_back(file_.columns[column]);
    file_.has_lists = true;
    return true;
  }

  /// Empty if all the cells are.
  std::string labels_in_columns(const CsvRow& row) {
    const auto is_empty = [&](std::size_t column) { return cell(row.fields, column).empty(); };
    if (std::ranges::all_of(class_columns_, is_empty)) return "";
    std::vector<std::string> labels;
    for (const std::size_t column : class_columns_) {
      const std::optional<bool> has_class = yes_or_no(cell(row.fields, column), no_);
      if (has_class == true) labels.push_back(file_.columns[column]);
      if (has_class) continue;
      file_.refuse(row.line,
                   fmt::format("expected {} or 1 in the column {}, but found {}", no_, excerpt(file_.columns[column]),
                               excerpt(cell(row.fields, column))),
                   "Correct it. If that column is no class, list those that are, as in data.label_column=cat,dog.");
    }
    const bool is_missing = labels.size() == 1 && labels.front() == kRoboflowsMissingLabel &&
                            std::ranges::count(file_.classes, labels.front()) == 0;
    return is_missing ? "" : label_list(std::move(labels));
  }

  /// Goes by the cells, most of which must name a split. Beside only the image, such a column may be of vehicles.
  void find_split_column(const std::vector<std::size_t>& used) {
    for (const std::size_t column : used) {
      split_ = column;
      const std::string name = letters_of_column(file_.columns[column]);
      const bool is_named = is_one_of(name, kSplitColumns) || is_one_of(name, kVagueSplitColumns);
      const auto names_split = [&](const CsvRow& row) { return split_in(row.fields) != Role::kNone; };
      const bool has_splits = 2 * std::ranges::count_if(sample_, names_split) > std::ssize(sample_);
      if (column != label_ && has_splits && (is_named || (label_ != kNoColumn && used.size() > 2))) return;
    }
    split_ = kNoColumn;
    file_.unread_splits = cell(file_.columns, column_named(file_.columns, kSplitColumns));
  }

  [[nodiscard]] Role split_in(const LabelFields& fields) const {
    const std::string value = lowercase(cell(fields, split_));
    if (letters_of_column(cell(file_.columns, split_)) != "isvalid") {
      return is_split_name(value) ? role_of(value) : Role::kNone;
    }
    return value == "true" || value == "1" ? Role::kValidation : Role::kTrain;
  }

  void read_by_header(CsvRow& row) {
    LabelFields& fields = row.fields;
    while (!fields.empty() && fields.back().empty()) fields.pop_back();
    std::string label = class_columns_.empty() ? cell(fields, label_) : labels_in_columns(row);
    if (letters_of_column(file_.label_column) == kBoxColumn) label.resize(std::min(label.find(' '), label.size()));
    if (fields.size() > file_.columns.size()) {
      refuse(row, fmt::format("the header's {} columns", file_.columns.size()),
             "Name every column in the header, and put quotes around a field that holds the separator.");
    }
    add(row, cell(fields, image_), label, split_in(fields));
  }

  /// Where spaces part them, the image's name and the class may hold spaces too.
  [[nodiscard]] LabelFields fields_between_spaces(const CsvRow& row) const {
    const std::string_view line = trim(row.text);
    if (line.find('"') != kNoColumn || chosen_) return CsvReader(line, ' ').next().value_or(CsvRow()).fields;
    const std::size_t blank = line.find_first_of(" \t");
    const std::size_t end = end_of_image_name(line);
    const auto begins_with_class = [](const CsvRow& other) {
      return other.fields.size() > 1 && other.fields.front().find('/') == kNoColumn;
    };
    const bool is_one_name = end == line.size() && !std::ranges::all_of(sample_, begins_with_class);
    const std::size_t cut = end < line.size() ? end : blank;
    if (is_one_name || cut == kNoColumn) return {std::string(line)};
    return {std::string(line.substr(0, cut)), std::string(trim(line.substr(cut)))};
  }

  /// Returns false if the row has nothing but an image.
  bool read_without_header(const CsvRow& row) {
    const bool by_spaces = csv_.separator() == ' ' || (csv_.separator() == '\t' && row.fields.size() == 1);
    LabelFields fields = by_spaces ? fields_between_spaces(row) : row.fields;
    const bool has_cells = fields.size() > 1;
    const std::string chosen = cell(fields, chosen_number());
    std::erase(fields, "");
    const std::size_t image = column_with_image(fields) == 1 ? 1 : 0;
    // Tiny ImageNet follows the name of the class with the corners of a box.
    const auto is_number = [](const std::string& field) { return class_number(field).has_value(); };
    const bool has_box = fields.size() == 6 && image == 0 && !is_number(fields[1]) &&
                         std::ranges::all_of(std::span(fields).subspan(2), is_number);
    if (fields.size() > 2 && !has_box && chosen_number() == kNoColumn) {
      refuse(row, "only an image and its class",
             "Add a header that names every column, with filename and label among them, or give the number of the "
             "class's column with data.label_column. Put quotes around a field that holds the separator.");
    }
    add(row, cell(fields, image), chosen_number() == kNoColumn ? cell(fields, 1 - image) : chosen, Role::kNone);
    return has_cells;
  }

  void add(const CsvRow& row, const std::string& image, const std::string& label, Role split) {
    if (image.empty() || (image + label).find('\n') != kNoColumn) return refuse(row);
    file_.rows.push_back({image, without_zero_fraction(label), row.line, split});
  }

  LabelFile& file_;
  CsvReader csv_;
  const std::optional<std::string>& chosen_;
  std::optional<CsvRow> header_;
  std::vector<CsvRow> sample_;
  std::size_t image_ = kNoColumn;
  std::size_t label_ = kNoColumn;
  std::size_t split_ = kNoColumn;
  /// These are used if each class has a column.
  std::vector<std::size_t> class_columns_;
  std::string_view no_ = "0";
};

/// Takes nlohmann's SAX events, and returns false, which stops the parser, at all that is no part of a list of pairs.
struct JsonPairs {
  bool start_array(std::size_t /*elements*/) {
    filled = 0;
    return ++depth <= 2;
  }
  bool end_array() {
    if (--depth == 0) return true;
    if (filled != 2) return false;
    visit(row);
    ++row.number;
    return true;
  }
  bool string(const std::string& value) {
    if (depth != 2 || filled == 2 || value.empty() || value.find('\0') != std::string::npos) return false;
    (filled++ == 0 ? row.path : row.label) = value;
    return true;
  }
  bool number_unsigned(std::uint64_t value) { return filled == 1 && string(std::to_string(value)); }
  bool parse_error(const auto&... /*ignored*/) { return is_json = false; }
  static bool null() { return false; }
  static bool boolean(bool /*value*/) { return false; }
  static bool number_integer(std::int64_t /*value*/) { return false; }
  static bool number_float(double /*value*/, const std::string& /*text*/) { return false; }
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }
  static bool start_object(std::size_t /*elements*/) { return false; }
  static bool key(const std::string& /*value*/) { return false; }
  static bool end_object() { return false; }

  const std::function<void(const LabelRow&)>& visit;
  LabelRow row{.number = 1};
  int filled = 0;
  int depth = 0;
  bool is_json = true;
};

std::string start_without_blanks(std::string_view bytes) {
  constexpr std::size_t kStart = 8192;
  std::string text = decode_text(bytes.substr(0, kStart));
  std::erase_if(text, [](char c) { return c == ' ' || c == '\t' || c == '\n'; });
  return text;
}

}  // namespace

std::string without_zero_fraction(const std::string& field) {
  const std::string whole = field.substr(0, field.find('.'));
  return field.find_first_not_of('0', whole.size() + 1) == kNoColumn && class_number(whole) ? whole : field;
}

LabelFile LabelFile::read(const std::string& path, std::string_view bytes, const std::optional<std::string>& column) {
  LabelFile file{.path = path};
  // The name of an image may begin with a bracket too, but hardly with two.
  if (is_one_of(start_without_blanks(bytes).substr(0, 2), {"[[", "[]", "[{", "[\""})) {
    file.unit = "entry";
    std::istringstream stream{std::string(bytes)};
    try {
      read_json_list(stream, path, [&](const LabelRow& row) { file.rows.push_back(row); });
    } catch (const InputError& error) {
      file.problem = error;
    }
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

InputError LabelFile::error(std::int64_t number, const std::string& cause, const std::string& fix) const {
  return {fmt::format("{}, {} {}: {}.", path, unit, number, cause), fix};
}

void read_json_list(std::istream& stream, const std::string& name, const std::function<void(const LabelRow&)>& visit) {
  JsonPairs pairs{visit};
  if (nlohmann::json::sax_parse(stream, &pairs)) return;
  throw InputError(fmt::format("{}, entry {}: {}.", name, pairs.row.number,
                               pairs.is_json ? "expected a path and a class" : "the JSON is damaged or cut short"),
                   R"(The file must be one array of pairs, as in [["cat/1.jpg", 0], ["dog/1.jpg", 1]].)");
}

bool is_json_list_of_images(std::string_view start) {
  const std::vector<std::string> parts = split(start_without_blanks(start), '"');
  return parts.size() > 2 && parts[0] == "[[" && has_image_extension(parts[1]);
}

}  // namespace keel::data
