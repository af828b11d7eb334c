// One Parquet file, as Apache Arrow reads it. Arrow is in a plugin, which is loaded when the first file is opened.
#pragma once

#include <optional>

#include "data/sources/parquet/page_part.h"

namespace keel::data {

/// A column of values, and not of further columns.
struct ParquetColumn {
  enum class Type : std::uint8_t { kBytes, kText, kInteger, kOtherNumber, kOther };

  /// Such as image.bytes, for a field of a column.
  std::string name;
  Type type = Type::kOther;
  bool is_list = false;
};

/// The values in a row of a column, as text: one, or those of a list. Empty for null.
using ParquetCell = std::optional<std::vector<std::string>>;

/// It has no bytes if the cell is null or empty.
struct StoredImage {
  PlaceInPage place;
  std::uint64_t digest = 0;
};

/// Any thread may read from it. Reading holds one page of a column at a time, and throws InputError.
class ParquetFile {
 public:
  static std::unique_ptr<const ParquetFile> open(const std::string& path);
  virtual ~ParquetFile() = default;

  /// Those of a row group, or only the first `most`.
  [[nodiscard]] virtual std::vector<ParquetCell> cells(int row_group, int column, std::int64_t most) const = 0;
  [[nodiscard]] std::vector<ParquetCell> cells(int row_group, int column) const {
    return cells(row_group, column, INT64_MAX);
  }
  /// Where the value of each row lies in the file, for a column of bytes.
  [[nodiscard]] virtual std::vector<StoredImage> images(int row_group, int column) const = 0;

  std::string path;
  std::vector<ParquetColumn> columns;
  /// The number of rows in each.
  std::vector<std::int64_t> row_groups;
  /// The JSON in which Hugging Face's `datasets` describes the columns, if it wrote the file.
  std::string features;
};

/// Fills `page`. False if the bytes are damaged.
bool decode_parquet_page(std::uint32_t codec, std::string_view stored, std::span<char> page);

// What the plugin offers for those two.
extern "C" ParquetFile* keel_open_parquet(File* file);
extern "C" bool keel_decode_page(std::uint32_t codec, const std::string_view* stored, const std::span<char>* page);

}  // namespace keel::data
