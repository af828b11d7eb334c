// Files that name images, and may give each its class and its split: a table in text, or a JSON array of pairs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/sources/names.h"
#include "keel/error.h"

namespace keel::data {

inline constexpr std::int64_t kMaxLabelFileBytes = std::int64_t{2} * 1024 * 1024 * 1024;

struct LabelRow {
  /// Not empty. Neither holds a zero byte.
  std::string path;
  /// Empty if the row gives none.
  std::string label;
  /// Of its line, or of its entry in a JSON array.
  std::int64_t number = 0;
  /// From a column such as `split`.
  Role split = Role::kNone;
};

struct LabelFile {
  /// Throws nothing for what the bytes hold. `column` is the name of the one with the classes, or its number from 1.
  static LabelFile read(const std::string& path, std::string_view bytes, const std::optional<std::string>& column = {});

  /// "val.csv, line 7"
  [[nodiscard]] std::string place(std::int64_t number) const;
  /// Keeps the first problem.
  void refuse(std::int64_t number, const std::string& cause, const std::string& fix);

  std::string path;
  std::string_view unit = "line";
  std::vector<LabelRow> rows;
  /// The header's names, if there is one, and that of the classes among them.
  std::vector<std::string> columns;
  std::string label_column;
  /// Whether that column is taken only because there is no other.
  bool guesses_column = false;
  /// A column that is named for splits, and whose cells name none.
  std::string unread_splits;
  /// False for a list of images alone.
  bool has_labels = true;
  /// Why its classes cannot be used. The rows still show which images it is about.
  std::optional<InputError> problem;
  /// The split that it is named for.
  Role role = Role::kNone;
  /// Its name in the listing of the data set, if it lies there.
  std::string listed_as;
  /// Kept only while the column of the classes is in doubt, so that each can be tried.
  std::string text;
};

/// Whether the bytes begin as [["cat/1.jpg", 0], ...] does.
bool is_json_list_of_images(std::string_view start);

}  // namespace keel::data
