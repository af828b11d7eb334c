// Chooses the columns of a Parquet file that hold the images and their labels, and finds the names of the classes.
#pragma once

#include "data/sources/options.h"
#include "data/sources/parquet/parquet_file.h"

namespace keel::data {

/// The numbers of the columns in which a file has its images. At least one is there.
struct ImageColumns {
  /// Those under that name: a column of bytes, one of paths, or one with the fields bytes and path.
  static std::optional<ImageColumns> find(const ParquetFile& file, const std::string& name);

  std::optional<int> bytes, path;
};

/// The number of the column, if it is one of text or of numbers.
std::optional<int> find_value_column(const ParquetFile& file, const std::string& name);

/// The names in a list such as cat,dog if each is a column of single numbers or truth values. Otherwise empty.
std::vector<std::string> class_columns(const ParquetFile& file, const std::string& list);

/// The file has no images, and data.image_column is not set.
class NoImageColumn : public InputError {
 public:
  using InputError::InputError;
};

/// Goes by the first values. A column of nothing but paths counts only if it `takes_paths`. Throws InputError.
std::string choose_image_column(const ParquetFile& file, const DataSettings& data, bool takes_paths);

/// Throws NoLabels or UnclearLabels.
std::string choose_label_column(const ParquetFile& file, const DataSettings& data);

/// The names of a ClassLabel column's numbers, as the file has them. Empty for any other column.
std::vector<std::string> class_names_in_file(const ParquetFile& file, const std::string& column);

/// The same, or else as the front matter of a README.md beside or above the file has them. No two are alike.
std::vector<std::string> stated_class_names(const ParquetFile& file, const std::string& column);

/// The first cells of the column that are not null.
std::vector<std::vector<std::string>> first_values(const ParquetFile& file, int column, std::int64_t most);

}  // namespace keel::data
