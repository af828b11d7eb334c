// Reads a file that names images, and may give each its class and its split: a table, or a JSON array of pairs.
//
// More than two columns need a header, in which names such as filename and label say which of them count. A column
// without a name, such as the index that pandas writes, never does. Without a header, only the four corners of a box
// may follow the class, as in Tiny ImageNet. Each class may also have a column of its own, of 0 and 1.
#pragma once

#include <functional>
#include <istream>

#include "data/sources/names.h"
#include "keel/error.h"

namespace keel::data {

struct LabelRow {
  /// It is not empty, and holds no zero byte.
  std::string path;
  /// Empty if it is missing. It may be a label_list, and holds no other zero bytes.
  std::string label;
  /// The number of its line, or of its entry in a JSON array, from 1.
  std::int64_t number = 0;
  /// What a column such as `split` says.
  Role split = Role::kNone;
};

struct LabelFile {
  /// Throws nothing for what the bytes hold. `column` is the name of the one with the classes, or its number from 1.
  /// It may also name a column for each class, with commas between them.
  static LabelFile read(const std::string& path, std::string_view bytes, const std::optional<std::string>& column = {});

  /// An error whose cause begins like "val.csv, line 7: ".
  [[nodiscard]] InputError error(std::int64_t number, const std::string& cause, const std::string& fix) const;
  /// Makes that the file's problem, unless it has one.
  void refuse(std::int64_t number, const std::string& cause, const std::string& fix) {
    if (!problem) problem = error(number, cause, fix);
  }

  /// A sentence, after a space, on what else the cells that count as missing labels may mean.
  [[nodiscard]] const char* advice_on_missing_labels() const {
    return has_bare_lists
               ? " If an empty cell means that the image has none of the classes, add data.empty_cells=no_class."
               : " If a label such as NA or -1 is a class, list all classes in a classes.txt.";
  }

  std::string path;
  std::string_view unit = "line";
  std::vector<LabelRow> rows;
  /// The header's names, if there is one, and that of the classes among them.
  std::vector<std::string> columns;
  std::string label_column;
  /// Whether that column is taken only because there is no other.
  bool guesses_column = false;
  /// A column that is named for splits, but whose cells name none.
  std::string unread_splits;
  /// Whether the file's form tells the labels of an image apart, as a JSON array does, so that no label is split.
  bool has_lists = false;
  /// Whether cells without brackets were split, so that an empty one could also be a list of nothing.
  bool has_bare_lists = false;
  /// The classes that have a column of their own, even if no row has them.
  std::vector<std::string> classes;
  /// False for a list of images alone.
  bool has_labels = true;
  /// Why its classes cannot be used. The rows still show which images it is about.
  std::optional<InputError> problem;
  /// For the log, if it is used.
  std::string warning;
  /// The split that it is for.
  Role role = Role::kNone;
  /// Its name in the FileList of the data set, if it lies there.
  std::string listed_as;
  /// The text is kept only if no single column has the classes, so that each can be tried.
  std::string text;
};

/// How to read cells that may be lists.
struct ListRules {
  /// As data.label_separator.
  std::optional<std::string> separator;
  /// As data.empty_cells.
  std::string empty_cells = "missing";
};

/// Splits the cells that are lists. Then it empties the labels that
/// mark a missing value, and gives each class one spelling where others differ in their Unicode form, or are rare and
/// differ in case. Other near duplicates and a column of measurements become the file's problem. The `declared` names
/// are classes, whatever they look like.
void clean_labels(LabelFile& file, const std::vector<std::string>& declared, const ListRules& rules = {});

/// Whether it is like NA or -1.
bool marks_missing_value(const std::string& label);
/// Spreadsheets write 3 as 3.0.
std::string without_zero_fraction(const std::string& field);

/// Streams [[path, class], ...], where a class is a number or a string. Throws InputError, which calls the file `name`.
void read_json_list(std::istream& stream, const std::string& name, const std::function<void(const LabelRow&)>& visit);

/// Whether the bytes begin as [["cat/1.jpg", 0], ...] does.
bool is_json_list_of_images(std::string_view start);

}  // namespace keel::data
