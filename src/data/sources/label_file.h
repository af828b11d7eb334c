// Files that give each image its class: lines of text as people save them, or a JSON array of [path, class].
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "data/sources/names.h"

namespace keel::data {

/// Text is held in memory. JSON is streamed, and has no limit.
inline constexpr std::int64_t kMaxLabelFileBytes = std::int64_t{2} * 1024 * 1024 * 1024;

struct LabelRow {
  /// Neither is empty or holds a zero byte.
  std::string_view path;
  std::string_view label;
  /// Such as line 7, or entry 7.
  std::string_view unit;
  std::int64_t number = 0;
};

using RowVisitor = std::function<void(const LabelRow& row)>;

struct LabelFile {
  /// Throws InputError, which names the line, or says that there is none.
  void read(const RowVisitor& visit) const;
  /// "val.csv, line 7"
  [[nodiscard]] std::string place(const LabelRow& row) const;

  std::string path;
  /// Of a file that is not on disk under that path.
  std::optional<std::string> bytes;
  /// Of the images that it is to label.
  Role split = Role::kNone;
  /// Another split that takes this file too, if there is one.
  std::string shared_with;
};

/// Whether the file begins as [["cat/1.jpg", 0], ...] does. Throws InputError.
bool is_json_list_of_images(const std::string& path);

}  // namespace keel::data
